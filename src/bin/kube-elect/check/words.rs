//! Splits a check's command into words. No shell runs it, so what only a shell understands is refused.

#[derive(Clone, Debug)]
pub struct Words {
    pub all: Vec<String>,
    /// One that a shell would give another meaning, though it is not wrong for certain: `>/dev/null`, `$HOST` or `a|b`.
    pub doubtful: Option<String>,
}

pub fn split(text: &str) -> Result<Words, String> {
    let all = shlex::split(text)
        .filter(|words| !words.is_empty())
        .ok_or("it is empty, or a quote is not closed")?;
    let bare = bare_words(text);
    if let Some(operator) = bare.iter().find(|word| is_operator(word)) {
        let script = shlex::try_quote(text).unwrap_or_default();
        return Err(format!(
            "no shell runs it, so {operator} would only be an argument. To use a shell, write: sh -c {script}"
        ));
    }
    let is_doubtful = |word: &&str| word.contains(['|', '<', '>', '$', '`']) || word.ends_with(';');
    Ok(Words { all, doubtful: bare.into_iter().find(is_doubtful).map(str::to_owned) })
}

/// The words in which nothing is quoted or escaped.
fn bare_words(text: &str) -> Vec<&str> {
    let (mut bare, mut done) = (Vec::new(), 0);
    for piece in text.split_inclusive(char::is_whitespace) {
        // A piece begins outside all quotes if the text before it is a whole command.
        let begins_a_word = shlex::split(&text[..done]).is_some() && !text[..done].ends_with("\\ ");
        if begins_a_word && !piece.contains(['\'', '"', '\\']) {
            bare.push(piece.trim_end());
        }
        done += piece.len();
    }
    bare
}

/// Such as `|`, `&&`, `;`, `2>` or `2>&1`.
fn is_operator(word: &str) -> bool {
    let signs = match word.split_once(">&") {
        Some((from, to)) if to.chars().all(|c| c.is_ascii_digit() || c == '-') => &word[..=from.len()],
        _ => word,
    };
    let signs = signs
        .strip_prefix(|c: char| c.is_ascii_digit())
        .filter(|rest| rest.starts_with(['<', '>']))
        .unwrap_or(signs);
    !signs.is_empty() && signs.chars().all(|c| "|&;<>()".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operator_is_refused_only_where_a_shell_would_obey_it() {
        for operator in ["|", "||", "&&", ";", "&", ">", ">>", "<", "2>", "2>&1", ">&2", "&>"] {
            let error = split(&format!("a {operator} b")).unwrap_err();
            assert!(error.ends_with(&format!("sh -c 'a {operator} b'")), "{error}");
            assert_eq!(split(&format!("a '{operator}' b")).unwrap().all, ["a", operator, "b"]);
            assert_eq!(split(&format!("sh -c \"a {operator} b\"")).unwrap().all.len(), 3);
            assert!(split(&format!("a \\\n  {operator} b")).is_err());
        }
        assert_eq!(split(r"find . -exec true \; a\ | 2 x?a=1&b=2").unwrap().all.len(), 8);
    }

    #[test]
    fn a_redirection_or_a_variable_within_a_word_is_doubtful() {
        let doubtful = |text| split(text).unwrap().doubtful;
        assert_eq!(
            ["a 2>/dev/null", "ping -c 1 $HOST", "a; b", "a|b"].map(|text| doubtful(text).unwrap()),
            ["2>/dev/null", "$HOST", "a;", "a|b"]
        );
        assert_eq!(["sh -c '$A $B'", "test 1 '>' 2", "curl x?a=1&b=2"].map(doubtful), [None, None, None]);
    }
}
