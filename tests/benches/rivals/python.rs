pub fn executor(_: crate::Form) -> Vec<crate::Line> {
    Vec::new()
}
