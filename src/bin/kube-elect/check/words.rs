//! Splits a check's command into words. No shell runs it, so what only a shell understands is refused.

pub fn split(text: &str) -> Result<Vec<String>, String> {
    let all = shlex::split(text)
        .filter(|words| !words.is_empty())
        .ok_or("it is empty, or a quote is not closed")?;
    if let Some(word) = bare_words(text).into_iter().find(|word| needs_a_shell(word)) {
        let script = shlex::try_quote(text).unwrap_or_default();
        return Err(format!(
            "no shell runs it, so {word} would only be an argument. If you mean that, put it in quotes. To use a shell, \
             write: sh -c {script}"
        ));
    }
    Ok(all)
}

/// The words in which nothing is quoted or escaped.
fn bare_words(text: &str) -> Vec<&str> {
    let mut bare = Vec::new();
    let mut done = 0;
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

/// Such as `&&`, `2>/dev/null`, `$HOST` or `a;`. An `&` within a word is most likely part of a URL.
fn needs_a_shell(word: &str) -> bool {
    let is_operator = !word.is_empty() && word.chars().all(|c| "&()".contains(c));
    is_operator || word.contains(['|', '<', '>', '$', '`']) || word.ends_with(';')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operator_is_refused_only_where_a_shell_would_obey_it() {
        for operator in ["|", "||", "&&", ";", "&", ">", ">>", "<", "2>", "2>&1", ">&2", "&>"] {
            let error = split(&format!("a {operator} b")).unwrap_err();
            assert!(error.ends_with(&format!("sh -c 'a {operator} b'")), "{error}");
            assert_eq!(split(&format!("a '{operator}' b")).unwrap(), ["a", operator, "b"]);
            assert_eq!(split(&format!("sh -c \"a {operator} b\"")).unwrap().len(), 3);
            assert!(split(&format!("a \\\n  {operator} b")).is_err());
        }
        assert_eq!(split(r"find . -exec true \; a\ | 2 x?a=1&b=2").unwrap().len(), 8);
    }

    #[test]
    fn so_is_a_redirection_or_a_variable_within_a_word() {
        for text in ["a 2>/dev/null", "ping -c 1 $HOST", "a; b", "a|b", "ping $(POD_IP)"] {
            assert!(split(text).is_err(), "{text}");
        }
        for text in ["sh -c '$A $B'", "test 1 '>' 2", "curl x?a=1&b=2"] {
            assert!(split(text).is_ok(), "{text}");
        }
    }
}
