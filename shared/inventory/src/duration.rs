use spotfall_model::SignedDuration;

const LONGEST_SECONDS: f64 = 366.0 * 86_400.0;

/// Reads a Go duration such as `90s`, `1.5h` or `10m0s`, from zero to a year.
pub fn parse_duration(text: &str) -> Result<SignedDuration, &'static str> {
    let seconds = seconds(text.trim().trim_start_matches('+')).filter(|seconds| *seconds <= LONGEST_SECONDS);
    seconds.map(SignedDuration::from_secs_f64).ok_or("a duration with a unit, such as 90s or 10m, of at most a year")
}

fn seconds(mut rest: &str) -> Option<f64> {
    if rest == "0" {
        return Some(0.0);
    }
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut total = None;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|letter| !is_numeric(letter))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        *total.get_or_insert(0.0) += number.parse::<f64>().ok()? * scale;
        rest = tail;
    }
    total
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_go_form_is_read() {
        for (text, millis) in [
            ("0", 0),
            ("10m0s", 600_000),
            (" 1.5h ", 5_400_000),
            ("+.5s", 500),
            ("1h2m3s4ms", 3_723_004),
            ("2000µs", 2),
            ("1.s", 1000),
        ] {
            assert_eq!(
                parse_duration(text).map(|wait| (wait.as_secs_f64() * 1e3).round() as i64),
                Ok(millis),
                "{text}"
            );
        }
    }

    #[test]
    fn a_bare_number_is_ambiguous_and_the_rest_is_wrong() {
        for text in ["60", "", "-5s", "1d", "s", "1..2s", "9999999999h", "1m30"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn parts_add_up(hours in 0..100i64, minutes in 0..500i64, seconds in 0..500i64) {
            let expected = SignedDuration::from_secs(hours * 3600 + minutes * 60 + seconds);
            prop_assert_eq!(parse_duration(&format!("{hours}h{minutes}m{seconds}s")), Ok(expected));
        }

        #[test]
        fn any_text_is_refused_or_in_range(text in "[0-9.hmsnuµe+ -]{0,24}") {
            prop_assert!(parse_duration(&text).map_or(true, |wait| !wait.is_negative() && wait.as_hours() <= 366 * 24));
        }
    }
}
