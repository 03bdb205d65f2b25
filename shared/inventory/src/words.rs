//! Values as people type them into tags, annotations and ConfigMaps.

use std::str::FromStr;

/// What was wrong with a value, as the end of a sentence that begins by quoting it.
pub(crate) type Expected = &'static str;

pub(crate) fn flag(text: &str) -> Result<bool, Expected> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("true or false"),
    }
}

pub(crate) fn whole<T: FromStr>(text: &str) -> Result<T, Expected> {
    text.trim().parse().map_err(|_| "a whole number, such as 10")
}

pub(crate) fn percent(text: &str) -> Result<u32, Expected> {
    whole(text.trim().trim_end_matches('%')).ok().filter(|percent| *percent <= 100).ok_or("a percentage from 0 to 100")
}

pub(crate) fn fraction(text: &str) -> Result<f64, Expected> {
    text.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("a number from 0 to 1, such as 0.5")
}

pub(crate) fn list(text: &str) -> Result<Vec<String>, Expected> {
    Ok(text.split([',', ' ', '\n', '\r', '\t']).filter(|word| !word.is_empty()).map(str::to_owned).collect())
}

pub(crate) fn complaint(what: &str, key: &str, value: &str, expected: Expected) -> String {
    format!("the {what} {key} is {value:?}; set it to {expected}")
}

pub(crate) fn unknown<'a>(what: &str, key: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = known.into_iter().min_by_key(|name| strsim::damerau_levenshtein(name, &key.to_lowercase()));
    format!("the {what} {key:?} is unknown and ignored; did you mean {}?", nearest.unwrap_or_default())
}
