//! x
pub(super) fn references(_: &super::Config) -> Vec<super::Problem> {
    Vec::new()
}
