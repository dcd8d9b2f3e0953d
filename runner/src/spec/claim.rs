//! Finding an agent's claim, and any child's handoff, in a stream of output.

use memchr::{memchr, memmem, memrchr};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::{Map, Value};
use terrarium_receipt::{Reason, Ticket};

pub(crate) const CLAIM: &str = "TERRARIUM_RESULT=";
pub(crate) const HANDOFF: &str = "TERRARIUM_HANDOFF=";
/// How both kinds of line begin, with the end of the line before.
const MARK: &[u8] = b"\nTERRARIUM_";
const PLACEHOLDER: &str = "<one sentence on what you did>";

const MAX_CLAIM_BYTES: usize = 16 << 10;
const MAX_HANDOFF_BYTES: usize = 64 << 10;
const MAX_SUMMARY_CHARS: usize = 2000;
const MAX_HANDOFF_DEPTH: usize = 16;
const HANDOFF_TOO_LARGE: &str = "is larger than 64 KiB; put the rest in a file";
const HANDOFF_MALFORMED: &str = "is not one JSON object, has a key twice, or is nested more than 16 deep";

/// The summary, or why there is none, as a reason and in plain words.
type Claim = Result<String, (Reason, String)>;

/// What a child said.
#[derive(Debug, PartialEq)]
pub(crate) struct Scanned {
    pub(crate) claim: Claim,
    pub(crate) handoff: Option<Map<String, Value>>,
    /// Why the last line that began like a handoff is none.
    pub(crate) handoff_fault: Option<&'static str>,
}

/// The line that the prompt shows. An echo of it is no claim.
pub(crate) fn template(ticket: &Ticket) -> String {
    let Ticket { run_id, task_fingerprint, nonce } = ticket;
    format!(
        r#"{CLAIM}{{"runId":"{run_id}","taskFingerprint":"{task_fingerprint}","nonce":"{nonce}","summary":"{PLACEHOLDER}"}}"#
    )
}

/// Reads output of any length, in pieces of any size, in constant memory.
pub(crate) struct Scanner {
    ticket: Ticket,
    mark: memmem::Finder<'static>,
    /// The current line, or the end of a claim that is too long to keep.
    line: Vec<u8>,
    state: State,
    /// Whether `found.claim` comes from a line with this run's nonce.
    ours: bool,
    found: Scanned,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Keeping,
    Skipping,
    LongClaim { has_nonce: bool },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Fields {
    #[serde(default, deserialize_with = "not_null")]
    run_id: Option<String>,
    #[serde(default, deserialize_with = "not_null")]
    task_fingerprint: Option<String>,
    nonce: String,
    summary: String,
}

fn not_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    String::deserialize(deserializer).map(Some)
}

fn malformed(why: &str) -> Claim {
    Err((Reason::ClaimMalformed, format!("the agent's claim {why}")))
}

fn mismatch(identifier: &str) -> Claim {
    Err((Reason::ClaimMismatch, format!("the {identifier} in the agent's claim is not this run's")))
}

impl Scanner {
    pub(crate) fn new(ticket: &Ticket) -> Self {
        let missing = format!("the agent printed no line that begins with {CLAIM} and has its own summary");
        Self {
            ticket: ticket.clone(),
            mark: memmem::Finder::new(MARK),
            line: Vec::new(),
            state: State::Keeping,
            ours: false,
            found: Scanned {
                claim: Err((Reason::ClaimMissing, missing)),
                handoff: None,
                handoff_fault: None,
            },
        }
    }

    pub(crate) fn feed(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.state == State::Skipping {
                // The last line may be a mark that the next piece completes.
                let Some(newline) = self.mark.find(bytes).or_else(|| memrchr(b'\n', bytes)) else { return };
                bytes = &bytes[newline + 1..];
                self.state = State::Keeping;
            }
            let window = &bytes[..bytes.len().min(MAX_CLAIM_BYTES)];
            let newline = memchr(b'\n', window);
            let (piece, rest) = bytes.split_at(newline.unwrap_or(window.len()));
            self.add_to_line(piece);
            if newline.is_some() {
                self.end_line();
            }
            bytes = rest;
        }
    }

    pub(crate) fn finish(mut self) -> Scanned {
        self.end_line();
        self.found
    }

    fn has_nonce(&self, text: &[u8]) -> bool {
        memmem::find(text, self.ticket.nonce.as_str().as_bytes()).is_some()
    }

    fn add_to_line(&mut self, piece: &[u8]) {
        self.line.extend_from_slice(piece);
        // One byte more than a limit may still be the CR of a CRLF.
        let may_be = |prefix: &str, limit: usize| {
            self.line.len() <= limit + 1 && self.line.iter().zip(prefix.as_bytes()).all(|(a, b)| a == b)
        };
        if self.state == State::Keeping
            && (may_be(CLAIM, MAX_CLAIM_BYTES) || may_be(HANDOFF, MAX_HANDOFF_BYTES))
        {
            return;
        }
        if self.state == State::Keeping && !self.line.starts_with(CLAIM.as_bytes()) {
            if self.line.starts_with(HANDOFF.as_bytes()) {
                self.found.handoff_fault = Some(HANDOFF_TOO_LARGE);
            }
            self.state = State::Skipping;
            self.line.clear();
        } else {
            let had_nonce = self.state == State::LongClaim { has_nonce: true };
            self.state = State::LongClaim { has_nonce: had_nonce || self.has_nonce(&self.line) };
            self.line.drain(..self.line.len().saturating_sub(self.ticket.nonce.as_str().len()));
        }
    }

    fn end_line(&mut self) {
        let line = self.line.strip_suffix(b"\r").unwrap_or(&self.line);
        let too_long = |has_nonce| Some((has_nonce, malformed("is on a line of more than 16 KiB")));
        let judged = match (self.state, line.strip_prefix(CLAIM.as_bytes())) {
            (State::LongClaim { has_nonce }, _) => too_long(has_nonce),
            (_, Some(_)) if line.len() > MAX_CLAIM_BYTES => too_long(self.has_nonce(line)),
            (_, Some(json)) => self.read_claim(json),
            (_, None) => {
                if let Some(json) = line.strip_prefix(HANDOFF.as_bytes()) {
                    let is_too_large = line.len() > MAX_HANDOFF_BYTES;
                    let fields = if is_too_large { None } else { handoff(json) };
                    let fault = if is_too_large { HANDOFF_TOO_LARGE } else { HANDOFF_MALFORMED };
                    self.found.handoff_fault = fields.is_none().then_some(fault);
                    self.found.handoff = fields.or(self.found.handoff.take());
                }
                None
            }
        };
        // The last claim counts, except that one with another nonce never replaces one with this run's.
        if let Some((ours, claim)) = judged
            && (ours || !self.ours)
        {
            self.ours = ours;
            self.found.claim = claim;
        }
        self.line.clear();
        self.state = State::Skipping;
    }

    /// Whether a claim has this run's nonce, and what it comes to. An echo gives `None`.
    fn read_claim(&self, json: &[u8]) -> Option<(bool, Claim)> {
        if !json.trim_ascii_start().starts_with(b"{") {
            return Some((self.has_nonce(json), malformed("is not a JSON object")));
        }
        let fields: Fields = match serde_json::from_slice(json) {
            Ok(fields) => fields,
            Err(error) => {
                // The parser's words may quote the child's.
                let cause: String = error.to_string().chars().filter(|c| !c.is_control()).take(160).collect();
                return Some((self.has_nonce(json), malformed(&format!("cannot be read: {cause}"))));
            }
        };
        let summary = fields.summary.trim();
        let ours = fields.nonce == self.ticket.nonce.as_str();
        let claim = if !ours {
            mismatch("nonce")
        } else if summary == PLACEHOLDER {
            return None;
        } else if fields.run_id.is_some_and(|id| id != self.ticket.run_id.to_string()) {
            mismatch("runId")
        } else if fields.task_fingerprint.is_some_and(|id| id != self.ticket.task_fingerprint.to_string()) {
            mismatch("taskFingerprint")
        } else if summary.is_empty() {
            malformed("has a blank summary")
        } else if fields.summary.chars().count() > MAX_SUMMARY_CHARS {
            malformed("has a summary of more than 2,000 characters")
        } else {
            Ok(summary.to_owned())
        };
        Some((ours, claim))
    }
}

/// Reads a handoff as an object that every reader of a receipt takes the same way.
///
/// Large integers are quoted in the text, because parsing would already round the largest.
fn handoff(json: &[u8]) -> Option<Map<String, Value>> {
    serde_json::from_slice::<IgnoredAny>(json).ok()?;
    let mut safe = Vec::with_capacity(json.len());
    let (mut depth, mut keys, mut rest) = (0, 0, json);
    while let [first, tail @ ..] = rest {
        let mut escaped = false;
        let closes = |byte: &u8| {
            let closes = !escaped && *byte == b'"';
            escaped = !escaped && *byte == b'\\';
            closes
        };
        let more = match first {
            b'"' => tail.iter().position(closes)? + 1,
            b'-' | b'0'..=b'9' => tail.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count(),
            _ => 0,
        };
        let token;
        (token, rest) = rest.split_at_checked(1 + more)?;
        match first {
            b'{' | b'[' if depth == MAX_HANDOFF_DEPTH => return None,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            b':' => keys += 1,
            _ => {}
        }
        let digits = str::from_utf8(token.strip_prefix(b"-").unwrap_or(token)).ok()?;
        let large = digits.bytes().all(|byte| byte.is_ascii_digit())
            && !digits.parse().is_ok_and(|n: u64| n < 1 << 53);
        let quote = large.then_some(&b'"');
        safe.extend(quote.into_iter().chain(token).chain(quote));
    }
    let value = serde_json::from_slice(&safe).ok()?;
    // A repeated key leaves fewer keys than were written.
    match (count_keys(&value) == keys, value) {
        (true, Value::Object(object)) => Some(object),
        _ => None,
    }
}

fn count_keys(value: &Value) -> usize {
    match value {
        Value::Object(object) => object.len() + object.values().map(count_keys).sum::<usize>(),
        Value::Array(items) => items.iter().map(count_keys).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use terrarium_receipt::Digest;

    use super::*;

    fn ticket() -> Ticket {
        Ticket::mint(Digest::of("task")).unwrap()
    }

    /// Scans `output`, with `N` for the nonce, and checks that the size of the pieces is no matter.
    fn scan(ticket: &Ticket, output: &str) -> Scanned {
        let output = output.replace("\"N\"", &format!("\"{}\"", ticket.nonce));
        let in_pieces = |size| {
            let mut scanner = Scanner::new(ticket);
            for piece in output.as_bytes().chunks(size) {
                scanner.feed(piece);
                assert!(scanner.line.len() <= MAX_HANDOFF_BYTES + 1);
            }
            scanner.finish()
        };
        let whole = in_pieces(usize::MAX);
        for size in [1, 2, 7, 11, 4096] {
            assert_eq!(in_pieces(size), whole, "pieces of {size}");
        }
        whole
    }

    #[test]
    fn the_last_line_with_the_nonce_counts() {
        use Reason::{ClaimMalformed, ClaimMismatch, ClaimMissing};
        let ticket = ticket();
        let line = |fields: &str| format!("{CLAIM}{{{fields}}}");
        let good = line(r#""nonce":"N","summary":"done""#);
        let foreign = line(r#""nonce":"0","summary":"other""#);
        let with = |field: &str| line(&format!(r#""nonce":"N","summary":"done",{field}"#));
        let summary = |text: &str| line(&format!(r#""summary":"{text}","nonce":"N""#));
        let padded = |length: usize| good.clone() + &" ".repeat(length - good.len() - 31);
        let echo = template(&ticket);
        let most = "é".repeat(2000);
        for (output, expected) in [
            (good.clone(), Ok("done")),
            (echo.replace(PLACEHOLDER, "done"), Ok("done")),
            (
                format!("a\r\n\nTERRARIUM_\n{}\n{good}\r\n{foreign}\n{echo}\n{CLAIM}?\nb", summary("a")),
                Ok("done"),
            ),
            (format!("{}\n{good}\n{}", "x".repeat(100_000), CLAIM.repeat(2000)), Ok("done")),
            (padded(MAX_CLAIM_BYTES) + "\r\n", Ok("done")),
            (summary(&most), Ok(&most)),
            (String::new(), Err(ClaimMissing)),
            (format!("{echo}\n {good}\nsay {good}"), Err(ClaimMissing)),
            (foreign, Err(ClaimMismatch)),
            (with(r#""runId":"ter_0""#), Err(ClaimMismatch)),
            (format!("{good}\n{}", with(r#""taskFingerprint":"0""#)), Err(ClaimMismatch)),
            (format!("{good}\n{good} and more"), Err(ClaimMalformed)),
            (format!("{good}\n{}", summary(&"x".repeat(100_000))), Err(ClaimMalformed)),
            (padded(MAX_CLAIM_BYTES + 1), Err(ClaimMalformed)),
            (with(r#""verdict":"passed""#), Err(ClaimMalformed)),
            (with(r#""nonce":"N""#), Err(ClaimMalformed)),
            (with(r#""runId":null"#), Err(ClaimMalformed)),
            (line(r#""summary":"done""#), Err(ClaimMalformed)),
            (line(r#""nonce":"N""#), Err(ClaimMalformed)),
            (summary(" "), Err(ClaimMalformed)),
            (summary(&format!("{most}x")), Err(ClaimMalformed)),
        ] {
            let claim = scan(&ticket, &output).claim.map_err(|(reason, _)| reason);
            assert_eq!(claim, expected.map(String::from), "{output:.300}");
        }
    }

    #[test]
    fn the_handoff_is_the_last_object_that_is_fit_to_sign() {
        let last = |json: &str| {
            let output = format!("{HANDOFF}{{\"first\":1}}\n{HANDOFF}{json}\r\n");
            Value::Object(scan(&ticket(), &output).handoff.unwrap())
        };
        let nested = |depth| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
        let sized = |length: usize| format!("{{\"a\":\"{}\"}}", "x".repeat(length - HANDOFF.len() - 8));
        for good in
            [&nested(16), &sized(MAX_HANDOFF_BYTES), r#"{"a":"\\","b\":[":[-1.5e3,true,9007199254740991]}"#]
        {
            assert_eq!(last(good), good.parse::<Value>().unwrap());
        }
        for bad in ["[]", "{", "{} x", r#"{"a":{"b":1,"b":2}}"#, &nested(17), &sized(MAX_HANDOFF_BYTES + 1)] {
            assert_eq!(last(bad), json!({ "first": 1 }), "{bad:.100}");
        }
        assert_eq!(
            last(r#"{"a":[-9007199254740993,123456789012345678901234567890]}"#),
            json!({ "a": ["-9007199254740993", "123456789012345678901234567890"] })
        );
    }
}
