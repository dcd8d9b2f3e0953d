//! Keys that OpenSSH makes and reads.

use crate::fixture_with;

#[test]
fn a_key_of_ssh_keygen_signs_and_verifies_under_its_name() {
    let Some(mut f) = fixture_with("ssh-keygen") else { return };
    f.write("../own.pub", &f.cli("key export --name laptop").code(0).stdout);
    assert!(f.sh("ssh-keygen -l -f ../own.pub").ends_with("laptop (ED25519)\n"));

    f.sh("ssh-keygen -q -t ed25519 -N '' -C ci@build -f ../ci; ssh-keygen -q -t ed25519 -N password -f ../locked");
    f.set_env("TERRARIUM_SIGNING_KEY", f.read("../ci"));
    f.cli("run -- true").code(0);
    f.cli("verify receipt.json --key ../ci.pub").code(0).says("(ci@build)");
    f.cli("verify receipt.json --key ../own.pub").code(3);
    f.cli("verify receipt.json --key ../ci").code(2).says("private key");
    f.set_env("TERRARIUM_SIGNING_KEY", f.read("../locked"));
    f.cli("run -- true").code(2).says("no passphrase");
}
