//! Amounts such as `100m` and `1.5Gi`: exact to a billionth, and printed as Kubernetes prints them.
//!
//! Two departures, both far beyond any real amount: only 36 significant digits are kept (the rest round up), and
//! an amount too large for the suffix `E` prints with an exponent, where Kubernetes drops its magnitude.

use std::{cmp::Ordering, fmt, str::FromStr};

#[cfg(test)]
mod tests;

/// The suffixes of 10^-9, 10^-6, and so on.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// The suffixes of 1024^0, 1024^1, and so on.
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const NANO: i64 = -9;
/// Leaves room in an `i128` for the two zeros that printing may add.
const MAX_DIGITS: u32 = 36;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'")]
    Format,
    #[error("unable to parse quantity's suffix")]
    Suffix,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// An amount and its notation. Comparisons look at the amount alone.
#[derive(Clone, Copy, Default)]
pub struct Quantity {
    /// The amount is `digits * 10^exponent`. `digits` does not end in 0, and zero has the exponent 0.
    digits: i128,
    exponent: i64,
    notation: Notation,
    /// The input, padded with NULs, if Kubernetes would echo it (`+1`, `1.500`, `1E3`). Otherwise all NULs.
    spelling: [u8; 31],
}

impl Quantity {
    /// Rounds away from zero to a billionth, and caps amounts with a binary suffix at `i64::MAX`.
    pub fn parse(text: &str) -> Result<Self, QuantityError> {
        let text = text.trim();
        let literal = Literal::split(text)?;
        let mut quantity = literal.amount();
        if quantity.exponent > i64::from(i32::MAX) {
            return Err(QuantityError::Suffix);
        }
        if literal.is_echoed()
            && let Some(room) = quantity.spelling.get_mut(..text.len())
        {
            room.copy_from_slice(text.as_bytes());
        }
        Ok(quantity)
    }

    /// A whole amount that prints with `k`, `M` and so on.
    pub fn decimal(amount: i64) -> Self {
        Self::new(amount.into(), 0, Notation::Decimal)
    }

    /// A whole amount that prints with `Ki`, `Mi` and so on.
    pub fn binary(amount: i64) -> Self {
        Self::new(amount.into(), 0, Notation::Binary)
    }

    /// The amount in whole units, rounded away from zero and saturated.
    pub fn value(&self) -> i64 {
        self.saturated(0)
    }

    /// The amount in thousandths, rounded away from zero and saturated.
    pub fn milli(&self) -> i64 {
        self.saturated(-3)
    }

    pub fn is_zero(&self) -> bool {
        self.digits == 0
    }

    pub(crate) fn is_negative(&self) -> bool {
        self.digits < 0
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.exponent >= 0
    }

    /// The sum, in the notation of the first term that is not zero. None if it needs over 36 digits.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        if self.is_zero() || other.is_zero() {
            let term = if self.is_zero() { other } else { self };
            return Some(Self::new(term.digits, term.exponent, term.notation));
        }
        let unit = self.exponent.min(other.exponent);
        let sum = Self::new(self.in_units(unit)?.checked_add(other.in_units(unit)?)?, unit, self.notation);
        (sum.width() <= MAX_DIGITS).then_some(sum)
    }

    /// Rounds away from zero to a thousandth, as defaulting does to resource lists.
    #[must_use]
    pub(crate) fn round_up_to_milli(self) -> Self {
        match self.in_units(-3) {
            Some(thousandths) if self.exponent < -3 => Self::new(thousandths, -3, self.notation),
            _ => self,
        }
    }

    fn new(mut digits: i128, mut exponent: i64, notation: Notation) -> Self {
        if digits == 0 {
            return Self { notation, ..Self::default() };
        }
        while digits % 10 == 0 {
            digits /= 10;
            exponent += 1;
        }
        Self { digits, exponent, notation, ..Self::default() }
    }

    fn width(&self) -> u32 {
        self.digits.unsigned_abs().checked_ilog10().map_or(0, |log| log + 1)
    }

    /// The amount in units of `10^unit`, rounded away from zero. None on overflow.
    fn in_units(&self, unit: i64) -> Option<i128> {
        let factor = 10i128.checked_pow(self.exponent.abs_diff(unit).try_into().ok()?)?;
        if self.exponent >= unit {
            self.digits.checked_mul(factor)
        } else {
            Some(self.digits / factor + (self.digits % factor).signum())
        }
    }

    fn saturated(&self, unit: i64) -> i64 {
        let limit = if self.is_negative() { i64::MIN } else { i64::MAX };
        self.in_units(unit).and_then(|amount| amount.try_into().ok()).unwrap_or(limit)
    }
}

/// The pieces of a quantity's text.
struct Literal<'a> {
    negative: bool,
    /// Without leading zeros.
    whole: &'a str,
    fraction: &'a str,
    notation: Notation,
    /// Of 1024 in binary notation, and of 10 otherwise.
    power: i64,
}

impl<'a> Literal<'a> {
    fn split(text: &'a str) -> Result<Self, QuantityError> {
        fn digits(text: &str) -> (&str, &str) {
            text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
        }
        fn unsigned(text: &str) -> &str {
            text.strip_prefix(['+', '-']).unwrap_or(text)
        }
        let (whole, rest) = digits(unsigned(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), digits);
        let (_, excess) = digits(unsigned(suffix.trim_start_matches(|c| "eEinumkKMGTP".contains(c))));
        if text.is_empty() || !excess.is_empty() {
            return Err(QuantityError::Format);
        }
        let (notation, power) = if let Some(index) = DECIMAL.iter().position(|known| *known == suffix) {
            (Notation::Decimal, NANO + 3 * index as i64)
        } else if let Some(index) = BINARY.iter().position(|known| *known == suffix) {
            (Notation::Binary, index as i64)
        } else {
            let power = suffix.strip_prefix(['e', 'E']).and_then(|power| power.parse::<i32>().ok());
            (Notation::Exponent, power.ok_or(QuantityError::Suffix)?.into())
        };
        Ok(Self { negative: text.starts_with('-'), whole: whole.trim_start_matches('0'), fraction, notation, power })
    }

    fn amount(&self) -> Quantity {
        // Least significant first.
        let mut figures: Vec<u8> = self.whole.bytes().chain(self.fraction.bytes()).rev().map(|b| b - b'0').collect();
        let mut exponent = -(self.fraction.len() as i64);
        if self.notation == Notation::Binary {
            multiply(&mut figures, 1 << (10 * self.power));
        } else {
            exponent += self.power;
        }
        while figures.pop_if(|figure| *figure == 0).is_some() {}

        let excess = (NANO - exponent).max(figures.len() as i64 - i64::from(MAX_DIGITS)).max(0);
        let (dropped, kept) = figures.split_at(excess.min(figures.len() as i64) as usize);
        let round_up = dropped.iter().any(|figure| *figure != 0);
        let digits = kept.iter().rev().fold(0, |sum, figure| sum * 10 + i128::from(*figure)) + i128::from(round_up);

        let mut size = Quantity::new(digits, exponent + excess, self.notation);
        if self.notation == Notation::Binary {
            size = size.min(Quantity::binary(i64::MAX));
        }
        Quantity { digits: if self.negative { -size.digits } else { size.digits }, ..size }
    }

    /// Whether Kubernetes takes the text to be canonical already. Its test is loose, and clients see the result.
    fn is_echoed(&self) -> bool {
        if self.whole.is_empty() {
            return false;
        }
        if self.notation == Notation::Binary {
            let short = self.whole.len() as i64 + 3 * self.power <= 14;
            return short && self.fraction.is_empty() && self.whole.parse::<u64>().is_ok_and(|whole| whole % 8 != 0);
        }
        let figures = [self.whole, self.fraction].concat();
        let exponent = self.power - self.fraction.len() as i64;
        figures.len() <= 18 && exponent >= NANO && exponent % 3 == 0 && !figures.ends_with("000")
    }
}

/// Multiplies decimal figures, least significant first, by at most 2^60.
fn multiply(figures: &mut Vec<u8>, factor: u64) {
    let mut carry = 0;
    for figure in figures.iter_mut() {
        carry += u64::from(*figure) * factor;
        *figure = (carry % 10) as u8;
        carry /= 10;
    }
    while carry > 0 {
        figures.push((carry % 10) as u8);
        carry /= 10;
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.spelling[0] != 0 {
            return f.write_str(String::from_utf8_lossy(&self.spelling).trim_end_matches('\0'));
        }
        if self.notation == Notation::Binary
            && self.is_integer()
            && let Some(whole) = self.in_units(0).filter(|whole| whole.unsigned_abs() >= 1024)
        {
            let power = (whole.trailing_zeros() as usize / 10).min(BINARY.len() - 1);
            return write!(f, "{}{}", whole >> (10 * power), BINARY[power]);
        }
        let zeros = self.exponent.rem_euclid(3);
        let (digits, exponent) = (self.digits * 10i128.pow(zeros as u32), self.exponent - zeros);
        match DECIMAL.get(((exponent - NANO) / 3) as usize) {
            Some(suffix) if self.notation != Notation::Exponent || exponent == 0 => write!(f, "{digits}{suffix}"),
            _ => write!(f, "{digits}e{exponent}"),
        }
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        Self::parse(text)
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        // The place of the leading figure, and then the figures aligned on the left.
        let size = |quantity: &Self| {
            let width = quantity.width();
            (quantity.exponent + i64::from(width), quantity.digits.abs() * 10i128.pow(MAX_DIGITS - width))
        };
        let by_size = size(self).cmp(&size(other));
        let by_sign = self.digits.signum().cmp(&other.digits.signum());
        by_sign.then(if self.is_negative() { by_size.reverse() } else { by_size })
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        (self.digits, self.exponent) == (other.digits, other.exponent)
    }
}

impl Eq for Quantity {}
