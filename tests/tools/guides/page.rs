//! A page of the manual, as the steps that its reader takes.
//!
//! | Block | What the reader does |
//! |---|---|
//! | `sh` | Types it. Each command must succeed |
//! | `console` | Types each line that begins with `$`, and sees the lines below it. `# exit N` gives another status |
//! | After the words "as `NAME`:" | Saves it under that name |
//!
//! A first line such as `# On build-box` names the host of this block and of those after it. In output, `…` is any text.

/// Separates the output of one step from that of the next.
const MARK: &str = "--- the next step";

struct Step {
    script: String,
    shown: Vec<String>,
}

pub(super) struct Page(Vec<Step>);

impl Page {
    pub(super) fn of(text: &str) -> Self {
        let parts: Vec<_> = text.split("```").collect();
        let mut steps = Vec::new();
        for [before, block] in parts.as_chunks().0 {
            let (language, body) = block.split_once('\n').unwrap();
            if let Some(host) = body.lines().next().and_then(|line| line.strip_prefix("# On ")) {
                steps.push(Step::silent(format!("go_to '{host}'")));
            }
            let name = before.trim_end().strip_suffix("`:").and_then(|text| text.rsplit_once('`'));
            match (language, name) {
                ("sh", _) => steps.push(Step::silent(body.to_owned())),
                ("console", _) => steps.extend(format!("\n{body}").split("\n$ ").skip(1).map(Step::typed)),
                (_, Some((_, name))) => steps.push(Step::silent(format!("cat > {name} <<'END'\n{body}END"))),
                _ => panic!("nothing says what to do with this block:\n{block}"),
            }
        }
        Self(steps)
    }

    /// It calls `go_to` to change hosts.
    pub(super) fn script(&self) -> String {
        self.0.iter().map(|step| format!("echo '{MARK}'\n{}\n", step.script)).collect()
    }

    /// `printed` is all that the script printed.
    #[track_caller]
    pub(super) fn assert_shows(&self, printed: &str) {
        let outputs: Vec<_> = printed.split(MARK).skip(1).collect();
        assert_eq!(outputs.len(), self.0.len(), "{printed}");
        for (step, output) in self.0.iter().zip(outputs) {
            let mut lines = output.lines();
            for shown in &step.shown {
                assert!(
                    lines.any(|line| is_shown_as(line, shown)),
                    "the page shows {shown:?}, which is not in:\n{output}"
                );
            }
        }
    }
}

impl Step {
    fn silent(script: String) -> Self {
        Self { script, shown: Vec::new() }
    }

    fn typed(text: &str) -> Self {
        let (command, shown) = text.split_once('\n').unwrap_or((text, ""));
        let script = match command.split_once("# exit ") {
            Some((command, status)) => format!("status=0; {command} || status=$?; test $status = {status}"),
            None => command.to_owned(),
        };
        Self { script, shown: shown.lines().filter(|line| *line != "…").map(str::to_owned).collect() }
    }
}

fn is_shown_as(line: &str, shown: &str) -> bool {
    match shown.split_once('…') {
        Some((start, end)) => line.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => line == shown,
    }
}
