//! Reads Kubernetes quantities, such as `250m` or `2Gi`.

/// A quantity in thousandths. One that is negative or too large for that has no value.
pub fn millis(quantity: &str) -> Option<u64> {
    let quantity = quantity.trim();
    let number = quantity.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = |letter| Some("KMGTPE".find(letter)? as i32 + 1);
    let scale = match quantity[number.len()..].chars().collect::<Vec<_>>()[..] {
        ['n'] => 1e-6,
        ['u'] => 1e-3,
        ['m'] => 1.0,
        [] => 1e3,
        ['k'] => 1e6,
        [letter, 'i'] => 1e3 * 1024f64.powi(power(letter)?),
        [letter] => 1e3 * 1000f64.powi(power(letter)?),
        _ => return None,
    };
    let millis = number.parse::<f64>().ok()? * scale;
    // Kubernetes rounds up. The small step down keeps 1.1 from becoming 1101.
    (0.0..u64::MAX as f64)
        .contains(&millis)
        .then(|| (millis - 1e-7).ceil() as u64)
}

#[cfg(test)]
mod tests {
    use super::millis;

    #[test]
    fn quantities_are_exact() {
        let read = ["4", "3860m", "1.1", "0.0005", "2e1", "1k", "0"].map(millis);
        assert_eq!(read, [4000, 3860, 1100, 1, 20_000, 1_000_000, 0].map(Some));
        let large = ["2Gi", "1Ti", "3G"].map(millis);
        assert_eq!(large, [2000 << 30, 1000 << 40, 3_000_000_000_000].map(Some));
        let bad = ["", "four", "-1", "1,5", "4 cores", "1e99", "1Xi"];
        assert_eq!(bad.map(millis), [None; 7]);
    }
}
