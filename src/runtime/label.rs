//! Users' text as the value of a label in Prometheus' text format.

pub fn escape_label(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}
