use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn q(text: &str) -> Quantity {
    Quantity::parse(text).unwrap()
}

fn assert_prints(pairs: &str) {
    for pair in pairs.split_whitespace() {
        let (input, printed) = pair.split_once('>').unwrap_or((pair, pair));
        assert_eq!(q(input).to_string(), printed, "{input}");
    }
}

/// The answers of a 1.34 API server, as `input>output`, or one word where it echoes.
#[test]
fn amounts_print_as_kubernetes_prints_them() {
    assert_prints("0 0.0>0 -0>0 00>0 +0>0 .>0 ->0 +.>0 m>0 Ki>0 e3>0 0Ki>0 0e3>0");
    assert_prints("+1 01 001k 1. 1.500 1.234 1.234k 01.234 +1Ki +11Ti 1E3 1e+3 1e03 1e0 1.234e3");
    assert_prints(".5>500m 1.0>1 1.5>1500m 0.123>123m 1000>1k 1000m>1 1500m 1000k>1M 1024 1E 1n 0.1n>1n");
    assert_prints("1024Ki>1Mi 1000Ki 08Ki>8Ki +8Ki>8Ki +1Pi>1Pi +111Ti>111Ti 1.5Gi>1536Mi 0.5Ki>512");
    assert_prints("0.1Ki>102400m 1.1Ki>1126400m 0.9765625Ki>1k 7Ei 8Ei>9223372036854775807");
    assert_prints("1e3 1e1>10 12e6 1e-3 1e-4>100e-6 1.5e3>1500 1e21 1e100>10e99 1e-10>1e-9 1e-100>1e-9");
    assert_prints("1.0000000001>1000000001n 9223372036854775808 +1234567890123456789>1234567890123456789");
}

#[test]
fn negative_and_huge_amounts_keep_their_sign_and_magnitude() {
    assert_prints("-1.5>-1500m -0.1n>-1n -2048Ki>-2Mi -9Ei>-9223372036854775807 1000E>1e21");
    assert_eq!(q(&"9".repeat(50)), q("1e50"));
}

#[test]
fn malformed_text_gets_the_error_that_kubernetes_gives() {
    for text in ["", "1x", "1.2.3", "1e1.5", "1 k", "--1k", "é"] {
        assert_eq!(Quantity::parse(text), Err(QuantityError::Format), "{text}");
    }
    for text in ["1K", "1ki", "1e", "1Mii", "1ee3", "1e4294967299", "1000e2147483647"] {
        assert_eq!(Quantity::parse(text), Err(QuantityError::Suffix), "{text}");
    }
}

#[test]
fn conversions_round_away_from_zero_and_saturate() {
    for (text, value, milli) in [
        ("0", 0, 0),
        ("1n", 1, 1),
        ("1500m", 2, 1500),
        ("-1500u", -1, -2),
        ("1Ki", 1024, 1_024_000),
        ("1E", 1_000_000_000_000_000_000, i64::MAX),
        ("-1e999", i64::MIN, i64::MIN),
    ] {
        assert_eq!((q(text).value(), q(text).milli()), (value, milli), "{text}");
    }
    assert_eq!(q("100u").round_up_to_milli().to_string(), "1m");
    assert_eq!(q("1e-4").round_up_to_milli().to_string(), "1e-3");
}

#[test]
fn a_sum_takes_the_notation_of_its_first_term() {
    for (a, b, sum) in [("1Gi", "512Mi", "1536Mi"), ("0", "1Ki", "1Ki"), ("1k", "1Ki", "2024"), ("1", "-1", "0")] {
        assert_eq!(q(a).checked_add(q(b)).unwrap().to_string(), sum);
    }
    assert_eq!(q("1e99").checked_add(q("1")), None);
}

const TEXT: &str = "[+-]?[0-9]{0,45}(\\.[0-9]{0,45})?([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,9})?";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_text_panics(text in "[-+.0-9eEinKMé ]{0,12}") {
        if let Ok(quantity) = Quantity::parse(&text) {
            prop_assert_eq!(quantity.value().signum(), quantity.milli().signum());
        }
    }

    #[test]
    fn printing_keeps_the_amount(a in TEXT, b in TEXT) {
        prop_assume!(!a.is_empty() && !b.is_empty());
        let (a, b) = (q(&a), q(&b));
        prop_assert_eq!(q(&a.to_string()), a);
        prop_assert_eq!(a.cmp(&b), b.cmp(&a).reverse());
        prop_assert_eq!(a.checked_add(b), b.checked_add(a));
    }

    #[test]
    fn order_and_sums_agree_with_integers(a in any::<i32>(), b in any::<i32>()) {
        let (a, b) = (i64::from(a), i64::from(b));
        let thousandths = Quantity::new(a.into(), -3, Notation::Decimal);
        prop_assert_eq!(thousandths.cmp(&Quantity::binary(b)), a.cmp(&(b * 1000)));
        prop_assert_eq!(thousandths.checked_add(Quantity::decimal(b)).unwrap().milli(), a + b * 1000);
    }
}
