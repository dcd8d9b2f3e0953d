//! Projects whose tests start servers, from `init` to a pass in both tiers, with no policy file.

use crate::{
    fixture_with,
    project::{from_init_to_a_pass, in_both_tiers},
    support::Run,
};

#[test]
fn node_serves_itself() {
    let Some(mut f) = fixture_with("node") else { return };
    f.write("package.json", r#"{"scripts": {"test": "node --test"}}"#);
    f.write(
        "app.js",
        "module.exports = () => require('http').createServer((_, reply) => reply.end('broken'));\n",
    );
    f.write(
        "test/app.test.js",
        "const { test } = require('node:test');
        for (const place of [0, require('os').tmpdir() + '/app.sock']) {
          test(place ? 'over a path' : 'over a port', async () => {
            const server = require('../app')();
            await new Promise((listening) => server.listen(place, listening));
            const target = place ? { socketPath: place } : { host: 'localhost', port: server.address().port };
            const reply = await new Promise((got) => require('http').get({ ...target, agent: false }, got));
            const text = await require('stream/consumers').text(reply);
            server.close();
            require('assert').strictEqual(text, 'fixed');
          });
        }\n",
    );
    from_init_to_a_pass(&mut f, "app.js");
}

#[test]
fn python_with_no_packaging_files_serves_itself() {
    let Some(mut f) = fixture_with("python3") else { return };
    f.write("app.py", "ANSWER = b'broken'\n");
    f.write(
        "app_test.py",
        "import socket, unittest, app
class Server(unittest.TestCase):
    def test_answer(self):
        with socket.create_server(('localhost', 0)) as server, socket.create_connection(server.getsockname()) as client:
            with server.accept()[0] as accepted:
                accepted.sendall(app.ANSWER)
            self.assertEqual(client.recv(9), b'fixed')\n",
    );
    from_init_to_a_pass(&mut f, "app.py");
}

#[test]
fn go_serves_itself() {
    let Some(mut f) = fixture_with("go") else { return };
    f.write("go.mod", "module app\n\ngo 1.19\n");
    f.write("app.go", "package app\n\nconst Answer = \"broken\"\n");
    f.write(
        "app_test.go",
        r#"package app
import ("net/http"; "net/http/httptest"; "testing")
func TestAnswer(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("A", Answer) }))
	defer server.Close()
	if reply, err := http.Get(server.URL); err != nil || reply.Header.Get("A") != "fixed" { t.Fatal(err, reply) }
}
"#,
    );
    let proof = "go test ./...";
    in_both_tiers(&mut f, |f| {
        f.command("run --json --proof")
            .args([proof, "--", "sed", "-i", "s/broken/fixed/", "app.go"])
            .finish()
            .passed();
    });
}
