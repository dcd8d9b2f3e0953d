//! The README's example and each guide are followed to the letter, in both tiers, with a script as the agent.

mod page;

use std::{env, fs, net::TcpListener};

use page::Page;

use crate::{
    fixture_with, in_repository, installed,
    support::{Fixture, Run, in_each_tier},
};

const TESTS: &str = "import unittest

import pager


class Pages(unittest.TestCase):
    def test_no_items(self):
        self.assertEqual(pager.pages(0, 10), 0)

    def test_full_pages(self):
        self.assertEqual(pager.pages(60, 20), 3)
";

/// The second host is another home folder and store, and `scp` copies between the two homes.
const SHELL: &str = r#"
set -eo pipefail
exec 2>&1
trap 'jobs -p | xargs -r kill; wait' EXIT
project=$PWD laptop=$HOME laptop_store=$TERRARIUM_HOME server=$PWD/../server
mkdir "$server"
go_to() {
  if [[ $1 == build-box ]]; then
    HOME=$(realpath "$server"); TERRARIUM_HOME=$HOME/store; cd "$HOME"
  else
    HOME=$laptop; TERRARIUM_HOME=$laptop_store; cd "$project"
  fi
}
scp() { cp "${@/#build-box:/$server/}"; }
gh() { grep -c passed; }
"#;

/// Follows the text of a page in a small project with a bug. `prepare` gives the page as it is to be followed there.
fn follow(text: &str, prepare: impl Fn(&Fixture, String) -> String) {
    if fixture_with("python3").and(fixture_with("jq")).is_none() {
        return;
    }
    in_each_tier(|f, _| {
        let mut f = f.with_toolchains();
        f.write_executable(
            "../bin/claude",
            &fs::read_to_string(in_repository("tests/tools/guides/agent.sh")).unwrap(),
        );
        f.sh(&format!("ln -s '{}' ../bin/terrarium", f.binary().display()));
        f.set_env("PATH", format!("{}:{}:/usr/sbin", f.absolute("../bin"), env::var("PATH").unwrap()));
        f.set_env("ANTHROPIC_API_KEY", "a-dummy-key-for-the-script");
        // The script asks its model nothing, and no request could leave this host.
        f.set_env("ANTHROPIC_BASE_URL", "http://127.0.0.1:9");
        f.write("pager.py", "def pages(items, size):\n    return items // size\n");
        f.write("tests/test_pager.py", TESTS);
        f.write(".gitignore", "__pycache__\n.venv\n");
        let page = Page::of(&prepare(&f, text.to_owned()));
        f.commit();
        f.sh("git config user.name test; git config user.email test@example.com");
        f.sh("git clone -q --bare . ../origin.git; git remote add origin ../origin.git; git fetch -q");
        let followed = f.program("bash").args(["-c", &format!("{SHELL}{}", page.script())]).finish();
        page.assert_shows(&followed.code(0).stdout);
    });
}

fn guide(name: &str) -> String {
    fs::read_to_string(in_repository(&format!("docs/guides/{name}.md"))).unwrap()
}

fn as_it_is(_: &Fixture, text: String) -> String {
    text
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn every_guide_has_a_test() {
    let own_text = include_str!("mod.rs");
    for file in fs::read_dir(in_repository("docs/guides")).unwrap() {
        let path = file.unwrap().path();
        assert!(own_text.contains(&format!("guide({:?})", path.file_stem().unwrap())), "{path:?}");
    }
}

#[test]
fn the_readmes_example() {
    let readme = fs::read_to_string(in_repository("README.md")).unwrap();
    let example = readme.split("```").find(|block| block.starts_with("console\n")).unwrap();
    follow(&format!("```{example}```"), as_it_is);
}

#[test]
fn fix_a_bug() {
    follow(&guide("fix-a-bug"), as_it_is);
}

#[test]
fn add_a_feature_overnight() {
    let night =
        "until terrarium loop status night.md | grep 'was made\\|not made\\|^not passed'; do sleep .2; done";
    follow(&guide("overnight-feature"), |_, text| {
        text.replace("--detach\n", &format!("--detach\n{night}\n"))
    });
}

#[test]
fn work_through_a_backlog() {
    follow(&guide("backlog"), as_it_is);
}

#[test]
fn require_receipts_on_pull_requests() {
    follow(&guide("pull-requests"), as_it_is);
}

/// One web server has the packages. The database is a port that takes connections.
#[test]
fn use_a_database_and_a_new_dependency() {
    let Some(wheels) = installed("wheels") else { return };
    let Some(host) = fixture_with("python3") else { return };
    let index = free_port();
    let mut server = host.program("python3");
    server.args(["-m", "http.server", "--bind", "127.0.0.1", &index.to_string(), "--directory"]).arg(wheels);
    let mut server = server.background();
    server.wait_until("the index answers", || std::net::TcpStream::connect(("127.0.0.1", index)).is_ok());
    let database = TcpListener::bind("127.0.0.1:0").unwrap();
    follow(&guide("services-and-dependencies"), |f, text| {
        f.write("requirements.txt", format!("--no-index\n--find-links http://127.0.0.1:{index}/\n"));
        f.write(
            "tests/test_database.py",
            "import os, socket, unittest
class Database(unittest.TestCase):
    def test_it_answers(self):
        socket.create_connection(('localhost', int(os.environ['DATABASE_PORT']))).close()\n",
        );
        let text = text.replace("5432", &database.local_addr().unwrap().port().to_string());
        text.replace("packages.example.com", &format!("127.0.0.1:{index}"))
    });
}

#[test]
fn run_on_a_build_server() {
    follow(&guide("build-server"), |_, text| {
        let text =
            text.replace("build-box:4222", "localhost:4222").replace(" -p 4222", " -a 127.0.0.1 -p 4222");
        // A person types slowly enough for each program to start.
        let wait =
            |log: &str| format!(" > ~/{log} 2>&1 &\nuntil grep -qs 'is ready' ~/{log}; do sleep .1; done\n");
        let text = text.replace("TOKEN\" &\n", &format!("TOKEN\"{}", wait("nats.log")));
        let text = text.replace("2 &\n", &format!("2{}", wait("worker.log")));
        text.replace("4222", &free_port().to_string())
    });
}
