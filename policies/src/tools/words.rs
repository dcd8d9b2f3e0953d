//! A rough reading of shell text: enough to see which programs it calls.

/// The words of each simple command. Quotes are removed, and nothing is expanded.
pub(super) fn commands(text: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words, mut word) = (Vec::new(), Vec::new(), String::new());
    let mut quote = None;
    let mut chars = text.chars().chain(['\n']);
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None | Some('"'), '\\') => word.extend(chars.next().filter(|c| *c != '\n')),
            // An apostrophe in a here-document must not hide the lines after it.
            (_, '\n') | (None, ' ' | '\t' | ';' | '&' | '|' | '(' | ')' | '`') => {
                quote = None;
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                if !matches!(c, ' ' | '\t') && !words.is_empty() {
                    commands.push(std::mem::take(&mut words));
                }
            }
            (Some(open), _) if c == open => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, '#') if word.is_empty() => {
                chars.find(|c| *c == '\n');
                commands.extend((!words.is_empty()).then(|| std::mem::take(&mut words)));
            }
            _ => word.push(c),
        }
    }
    commands
}

/// The values of an option, given as `-C dir`, `-Cdir` or `--directory=dir`.
pub(super) fn values<'a>(words: &'a [String], options: &[&str]) -> Vec<&'a str> {
    let value = |(at, word): (usize, &'a String)| {
        options.iter().find_map(|option| match word.strip_prefix(option)? {
            "" => words.get(at + 1).map(String::as_str),
            rest if option.starts_with("--") => rest.strip_prefix('='),
            rest => Some(rest),
        })
    };
    words.iter().enumerate().filter_map(value).collect()
}
