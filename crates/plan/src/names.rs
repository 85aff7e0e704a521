//! Offers the nearest name when one is misspelt.

/// The most names that a hint lists.
const LISTED: usize = 20;

/// The candidate that `name` is most likely a slip for, if any is close.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let distance = |candidate: &'a str| {
        let lower = candidate.to_lowercase();
        let edits = strsim::osa_distance(&name, &lower);
        let is_part = name.len().min(lower.len()) >= 3 && (lower.contains(&name) || name.contains(&lower));
        (edits <= name.chars().count().div_ceil(3).min(lower.len().saturating_sub(1)) || is_part)
            .then_some((edits, candidate))
    };
    candidates.into_iter().filter_map(distance).min_by_key(|(edits, _)| *edits).map(|(_, candidate)| candidate)
}

/// A hint for an unknown `name`: the nearest candidate, or else a list of them.
pub fn suggest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let candidates: Vec<&str> = candidates.into_iter().collect();
    if let Some(nearest) = nearest(name, candidates.iter().copied()) {
        return format!("did you mean `{nearest}`?");
    }
    let listed: Vec<String> = candidates.iter().take(LISTED).map(|candidate| format!("`{candidate}`")).collect();
    match candidates.len() {
        0 => "there are none to choose from".into(),
        1..=LISTED => format!("choose from {}", listed.join(", ")),
        count => format!("choose from {}, and {} more", listed.join(", "), count - LISTED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_gets_the_nearest_name_and_a_stranger_gets_the_list() {
        assert_eq!(suggest("user", ["path", "user_id"]), "did you mean `user_id`?");
        assert_eq!(suggest("MapToFeilds", ["Filter", "MapToFields"]), "did you mean `MapToFields`?");
        assert_eq!(suggest("x", ["a", "path"]), "choose from `a`, `path`");
    }
}
