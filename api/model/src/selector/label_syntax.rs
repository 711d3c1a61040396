//! The text form of a label selector, such as `app=web,tier in (a,b),!canary`.

use super::label::{Operator, Requirement, check_key};

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '>', '<'];

pub(super) fn parse(text: &str) -> Result<Vec<Requirement>, String> {
    let mut tokens = Tokens(text);
    let mut requirements = Vec::new();
    if tokens.peek().is_empty() {
        return Ok(requirements);
    }
    let mut expected = "!, identifier, or 'end of string'";
    loop {
        let first = tokens.peek();
        if first != "!" && !is_word(first) {
            return Err(unexpected(first, expected));
        }
        requirements.push(tokens.requirement().map_err(|cause| format!("unable to parse requirement: {cause}"))?);
        match tokens.take() {
            "" => return Ok(requirements),
            "," => expected = "identifier after ','",
            other => return Err(unexpected(other, "',' or 'end of string'")),
        }
    }
}

/// The text still to be read. Its end is the empty token.
struct Tokens<'a>(&'a str);

impl<'a> Tokens<'a> {
    fn take(&mut self) -> &'a str {
        let text = self.0.trim_start_matches(SPACE);
        let length = if text.starts_with("==") || text.starts_with("!=") {
            2
        } else if text.starts_with(SYMBOLS) {
            1
        } else {
            text.find(|c| SPACE.contains(&c) || SYMBOLS.contains(&c)).unwrap_or(text.len())
        };
        self.0 = &text[length..];
        &text[..length]
    }

    fn peek(&self) -> &'a str {
        Tokens(self.0).take()
    }

    fn skip(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        if found {
            self.take();
        }
        found
    }

    fn at_end_of_requirement(&self) -> bool {
        matches!(self.peek(), "" | ",")
    }

    fn word(&mut self) -> Result<&'a str, String> {
        let token = self.take();
        if is_word(token) { Ok(token) } else { Err(unexpected(token, "identifier")) }
    }

    fn requirement(&mut self) -> Result<Requirement, String> {
        let negated = self.skip("!");
        let key = self.word()?;
        // Kubernetes has no path for the key here, and says so.
        check_key(key).map_err(|fault| fault.replacen("key", "<nil>", 1))?;
        if negated || self.at_end_of_requirement() {
            return Requirement::new(key, if negated { Operator::DoesNotExist } else { Operator::Exists }, Vec::new());
        }
        let operator = match self.take() {
            "=" => Operator::Equals,
            "==" => Operator::DoubleEquals,
            "!=" => Operator::NotEquals,
            "in" => Operator::In,
            "notin" => Operator::NotIn,
            ">" => Operator::GreaterThan,
            "<" => Operator::LessThan,
            other => return Err(unexpected(other, "in, notin, =, ==, !=, gt, lt")),
        };
        let mut values = match operator {
            Operator::In | Operator::NotIn => self.set()?,
            _ if self.at_end_of_requirement() => vec![String::new()],
            _ => vec![self.word()?.into()],
        };
        values.sort();
        Requirement::new(key, operator, values)
    }

    /// Values between brackets. A place left blank stands for the empty value.
    fn set(&mut self) -> Result<Vec<String>, String> {
        if !self.skip("(") {
            return Err(format!("found '{}' expected: '('", self.peek()));
        }
        let mut values = Vec::new();
        // Kubernetes reads a run of commas in pairs, and refuses a bracket straight after a pair.
        let mut commas = 0;
        loop {
            let value = if is_word(self.peek()) { self.take() } else { "" };
            if !value.is_empty() {
                commas = 0;
            }
            match self.take() {
                "," => commas += 1,
                ")" if commas == 0 || commas % 2 == 1 => {
                    values.push(value.into());
                    return Ok(values);
                }
                other if !value.is_empty() => return Err(unexpected(other, "',' or ')'")),
                other if values.is_empty() => return Err(unexpected(other, "',', ')' or identifier")),
                other => return Err(unexpected(other, "',', or identifier")),
            }
            values.push(value.into());
        }
    }
}

fn is_word(token: &str) -> bool {
    !token.is_empty() && !token.starts_with(SYMBOLS)
}

fn unexpected(found: &str, expected: &str) -> String {
    format!("found '{found}', expected: {expected}")
}
