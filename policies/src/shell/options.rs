//! The options among a program's arguments. A list of names is one string, with spaces between them.

pub(super) fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|item| !item.is_empty() && item == word)
}

/// Splits the leading options from the rest. `-eo` counts as `-e` and `-o`.
pub(super) fn split_options<'a>(mut args: &'a [String], with_value: &str) -> (Vec<String>, &'a [String]) {
    let mut options = Vec::new();
    while let [option, rest @ ..] = args
        && option.starts_with(['-', '+'])
    {
        args = rest;
        let mut value_follows = among(with_value, option);
        if option == "--" {
            break;
        } else if option.starts_with("--") || option.len() <= 2 {
            options.push(option.clone());
        } else {
            for (at, letter) in option.char_indices().skip(1) {
                let short = format!("-{letter}");
                let takes_value = among(with_value, &short);
                options.push(short);
                // What follows in the same word is a value, as in `-Wignore` and `-MTest::More`.
                if takes_value || letter == 'M' {
                    value_follows = at + 1 == option.len();
                    break;
                }
            }
        }
        if value_follows {
            args = args.get(1..).unwrap_or_default();
        }
    }
    (options, args)
}

/// The values of `options`, however they are attached: `-f x`, `-fx`, `--file=x`.
pub(crate) fn values<'a>(args: &'a [String], options: &str) -> Vec<&'a str> {
    let value = |(at, arg): (usize, &'a String)| {
        options.split(' ').find_map(|option| match arg.strip_prefix(option)? {
            "" => args.get(at + 1).map(String::as_str),
            attached if option.len() == 2 => Some(attached),
            attached => attached.strip_prefix('='),
        })
    };
    args.iter().enumerate().filter_map(value).collect()
}
