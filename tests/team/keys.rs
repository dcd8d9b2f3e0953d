//! Several keys in a file or a folder, and their names.

use crate::support::Fixture;

const RSA: &str = "ssh-rsa AAAAB3NzaC1yc2EAAAADAQABAAAAAQE= old@laptop\n";

/// A fixture with a receipt, and its key as PEM and as an OpenSSH line.
fn signer() -> (Fixture, String, String) {
    let f = Fixture::new();
    f.cli("run -- true").code(0);
    let [pem, line] =
        ["key export", "key export --name ada@laptop"].map(|words| f.cli(words).code(0).stdout.clone());
    (f, pem, line)
}

#[test]
fn a_key_is_found_in_every_form_of_file_and_names_its_signer() {
    let (f, pem, line) = signer();
    let (_, other_pem, other_line) = signer();
    let bare = line.rsplit_once(' ').unwrap().0;
    let forms = [
        (format!("{other_pem}{pem}"), None),
        (format!("# The team\r\n{RSA}{other_line}\r\n  {line}"), Some("ada@laptop")),
        (format!("{other_line}\n{pem}"), None),
        (format!("Ada@example.test {bare}\n"), Some("Ada@example.test")),
        (format!("{bare} Ada of the team"), Some("Ada of the team")),
        (pem, Some("team")),
    ];
    for (keys, name) in forms {
        f.write("../keys/team.pub", &keys);
        f.write("../keys/README.md", "The team's keys");
        for path in ["../keys/team.pub", "../keys"] {
            let report = f.cli(&format!("verify receipt.json --json --key {path}")).code(0).json();
            assert_eq!(report["receipts"][0]["signer"]["name"].as_str(), name, "{keys}");
        }
    }
    f.cli("verify receipt.json --key ../keys").says("(team)");
}

#[test]
fn a_key_that_is_commented_out_or_in_a_backup_is_not_trusted() {
    let (f, pem, line) = signer();
    let (_, _, other) = signer();
    let commented: String = format!("{line}{pem}").lines().map(|line| format!("# {line}\n")).collect();
    f.write("../keys/team.pub", format!("{other}{commented}# CORP\\nick {line}"));
    for backup in ["team.pub~", "team.pub.bak", ".old.pub", "README", "ada~"] {
        f.write(&format!("../keys/{backup}"), &line);
    }
    f.cli("verify receipt.json --key ../keys").code(3);
}

#[test]
fn a_bad_file_of_keys_is_refused_with_its_line() {
    let (f, _, line) = signer();
    let bad = [
        (RSA.to_owned(), "no Ed25519 public key"),
        (format!("{line}ssh-ed25519 AAAA cut\n"), "team.pub:2"),
        (format!("ada valid-before=\"20200101\" {line}"), "options"),
        (format!("cert-authority {line}"), "options"),
        (format!("restrict,no-pty {line}"), "options"),
        (format!("// {line}"), "a comment begins with #"),
        (f.read("../store/keys/signing.pem"), "private key"),
    ];
    for (keys, why) in bad {
        f.write("../team.pub", keys);
        f.cli("verify receipt.json --json --key ../team.pub").refused(2).says(why);
    }
    f.cli("verify receipt.json --json --key ../outside").refused(2);
}

#[test]
fn trusting_a_file_trusts_each_key_under_its_name() {
    let (f, _, line) = signer();
    let (_, other_pem, _) = signer();
    let mine = Fixture::new();
    mine.write("../team.pub", format!("{other_pem}{line}"));
    assert_eq!(mine.cli("key trust ../team.pub --json").code(0).json()["keys"].as_array().unwrap().len(), 2);
    mine.cli("key show").says("ada@laptop");
    let receipt = f.absolute("receipt.json");
    mine.cli(&format!("show {receipt}")).code(0).says("ada@laptop (key");
    assert_eq!(
        mine.cli(&format!("verify {receipt} --json")).json()["receipts"][0]["signer"]["name"],
        "ada@laptop"
    );
    mine.cli(&format!("verify {receipt}")).code(0).says("(ada@laptop)");
    mine.cli("key untrust ../team.pub --json").refused(2);
    f.cli("show last").says("this machine's own");
}
