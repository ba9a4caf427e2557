//! Label selectors and field selectors, as the API server reads them.

use serde_json::Value;

#[derive(Clone)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone)]
struct Requirement {
    subject: Subject,
    /// None if any value will do.
    values: Option<Vec<String>>,
    is_negated: bool,
}

#[derive(Clone)]
enum Subject {
    Label(String),
    /// A JSON pointer.
    Field(String),
}

impl Selector {
    /// The error is the part that could not be read.
    pub fn parse<'a>(labels: &'a str, fields: &'a str) -> Result<Self, &'a str> {
        let labels = parts(labels).map(|part| label(part).ok_or(part));
        labels.chain(parts(fields).map(|part| field(part).ok_or(part))).collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|Requirement { subject, values, is_negated }| {
            let found = match subject {
                Subject::Label(name) => object["metadata"]["labels"][name].as_str().map(str::to_owned),
                Subject::Field(pointer) => Some(match object.pointer(pointer) {
                    None | Some(Value::Null) => String::new(),
                    Some(Value::String(text)) => text.clone(),
                    Some(other) => other.to_string(),
                }),
            };
            found.is_some_and(|found| values.as_ref().is_none_or(|values| values.contains(&found)))
                != *is_negated
        })
    }
}

/// Splits at each comma that is not within brackets.
fn parts(selector: &str) -> impl Iterator<Item = &str> {
    let mut is_within = false;
    let is_separator = move |letter| {
        is_within = (is_within || letter == '(') && letter != ')';
        letter == ',' && !is_within
    };
    selector.split(is_separator).filter(|_| !selector.trim().is_empty()).map(str::trim)
}

/// Such as `a=b`, `a==b` or `a!=b`. The flag says that it is negated.
fn comparison(part: &str) -> Option<(&str, &str, bool)> {
    let split = |sign| part.split_once(sign).map(|(name, value)| (name, value, sign == "!="));
    ["!=", "==", "="].into_iter().find_map(split)
}

fn label(part: &str) -> Option<Requirement> {
    let (name, values, is_negated) = if let Some((head, list)) = part.split_once('(') {
        let (name, operator) = head.trim().split_once(' ')?;
        let is_negated = operator.trim() == "notin";
        if !is_negated && operator.trim() != "in" {
            return None;
        }
        (name, Some(list.strip_suffix(')')?.split(',').collect()), is_negated)
    } else if let Some((name, value, is_negated)) = comparison(part) {
        (name, Some(vec![value]), is_negated)
    } else {
        (part.strip_prefix('!').unwrap_or(part), None, part.starts_with('!'))
    };
    let name = name.trim();
    let values = values.map(|values| Vec::from_iter(values.iter().map(|value| value.trim().to_owned())));
    let is_word =
        |text: &str| text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    let is_valid = !name.is_empty()
        && name.splitn(2, '/').all(is_word)
        && values.iter().flatten().all(|value| is_word(value));
    is_valid.then(|| Requirement { subject: Subject::Label(name.to_owned()), values, is_negated })
}

fn field(part: &str) -> Option<Requirement> {
    let (path, value, is_negated) = comparison(part)?;
    let subject = Subject::Field(format!("/{}", path.replace('.', "/")));
    Some(Requirement { subject, values: Some(vec![value.to_owned()]), is_negated })
}
