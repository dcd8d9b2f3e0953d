//! Receipts, manifests, tasks and claims.

use std::sync::LazyLock;

use terrarium_receipt::{
    Authentic, Digest, Malformed, RunResult, SigningKey, Ticket, Tree, is_receipt, record::Input, sign,
};

use crate::spec::{claim, shell, task};

fn ticket() -> Ticket {
    Ticket {
        run_id: "ter_00000000-0000-7000-8000-000000000000".parse().unwrap(),
        task_fingerprint: Digest::from_bytes([0; 32]),
        nonce: "0".repeat(32).parse().unwrap(),
    }
}

/// The input is tried as a receipt, and as an edit of a real one. None may say anything new.
pub fn envelope(data: &[u8]) {
    static SIGNED: LazyLock<(SigningKey, RunResult, String)> = LazyLock::new(|| {
        let (task, policy, sandbox) = Default::default();
        let input = Input::new(Tree::default().digest(), 0);
        let result = RunResult::begin(ticket(), jiff::Timestamp::UNIX_EPOCH, task, policy, sandbox, input);
        let key = SigningKey::generate().unwrap();
        let receipt = sign(&result, &key).unwrap();
        (key, result, receipt)
    });
    let (key, result, receipt) = &*SIGNED;
    let _ = is_receipt(data);
    let mut edited = receipt.clone().into_bytes();
    if let [high, low, length, insert @ ..] = data {
        let at = usize::from(u16::from_be_bytes([*high, *low])) % edited.len();
        edited.splice(at..edited.len().min(at + usize::from(*length)), insert.iter().copied());
    }
    for bytes in [data, &edited] {
        if let Ok(opened) = Authentic::open(bytes, &[key.public()]) {
            assert_eq!(opened.result(), result);
        }
    }
}

/// How the output is cut into pieces must not matter.
pub fn claim(data: &[u8]) {
    let Some((size, output)) = data.split_first() else { return };
    let scan = |size: usize| {
        let mut scanner = claim::Scanner::new(&ticket());
        output.chunks(size.max(1)).for_each(|piece| scanner.feed(piece));
        scanner.feed(format!("\n{}\n", claim::template(&ticket())).as_bytes());
        scanner.finish()
    };
    assert_eq!(scan(usize::from(*size)), scan(output.len()));
}

/// A task's stored text reads as the same task, and its commands can be taken apart.
pub fn task(data: &[u8]) {
    let _ = task::Task::parse("task.md", data);
    let Ok(contract) = task::Contract::parse("task.md", data) else { return };
    assert_eq!(task::Contract::parse("task.md", contract.task.text.as_bytes()).as_ref(), Ok(&contract));
    for command in contract.task.proof.iter().chain(&contract.task.run) {
        let _ = (shell::proof_argv(command), shell::simple_commands(command));
    }
}

/// The input is manifests, of which each may name those before it. What loads has one spelling.
pub fn manifest(data: &[u8]) {
    let mut stored: Vec<(Digest, Vec<u8>)> = Vec::new();
    for part in data.split(|byte| *byte == 0xfe).take(16) {
        let mut manifest = b"terrarium tree 1\n".to_vec();
        for byte in part {
            match stored.get(usize::from(byte.wrapping_sub(0xe0))) {
                Some((digest, _)) => manifest.extend(digest.as_bytes()),
                None => manifest.push(*byte),
            }
        }
        stored.push((Digest::of(&manifest), manifest));
    }
    let mut before = Tree::default();
    for (digest, manifest) in &stored {
        let find =
            |wanted| stored.iter().find(|(digest, _)| *digest == wanted).map(|(_, bytes)| bytes.clone());
        let mut fetch = |wanted| Ok::<_, Malformed>(find(wanted).unwrap_or_default());
        if let Ok(tree) = Tree::load(*digest, 1000, &mut fetch) {
            assert_eq!(tree.manifest(), *manifest);
            assert_eq!(before.apply(&before.diff(&tree)).as_ref(), Ok(&tree));
            before = tree;
        }
    }
}
