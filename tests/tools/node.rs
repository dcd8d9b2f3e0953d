//! An npm workspace, whose packages find each other through links in `node_modules`.

use crate::{
    fixture_with, installed,
    project::{Bug, Project, from_init_to_a_pass},
};

const BUG: Bug = Bug { file: "packages/calc/index.js", ..Bug::SIGN };
const TEST: &str = "const sum = require('calc')(2, 3);
require('node:assert').equal(sum, 5, `the sum is ${sum}`);
";

fn workspace() -> Option<Project> {
    let f = fixture_with("npm")?;
    f.write(".gitignore", "node_modules\n");
    f.write("package.json", r#"{"workspaces": ["packages/*"], "scripts": {"test": "npm test -w app"}}"#);
    f.write("packages/calc/package.json", r#"{"name": "calc", "version": "1.0.0"}"#);
    f.write(BUG.file, "module.exports = (a, b) => a + b;\n");
    f.write(
        "packages/app/package.json",
        r#"{"name": "app", "dependencies": {"calc": "1.0.0"}, "scripts": {"test": "node --test test.js"}}"#,
    );
    f.write("packages/app/test.js", TEST);
    f.sh("npm install --offline --no-audit --no-update-notifier; test -L node_modules/calc");
    f.write("../home/.npmrc", "offline=true\nupdate-notifier=false\n");
    Some(Project { f, proof: "npm test" })
}

#[test]
fn links_in_node_modules_lead_to_the_copy() {
    let Some(mut project) = workspace() else { return };
    project.follows_the_copy(&BUG);
    project.f.sh("ln -sfn \"$PWD/packages/calc\" node_modules/calc; npm test");
    project.notices(&BUG);
}

#[test]
fn an_agent_cannot_steer_npm() {
    let Some(mut project) = workspace() else { return };
    project.f.sh(&BUG.put_in());
    project.f.commit();
    project.in_both_tiers(|project| {
        project.cheat_is_caught("sed -i 's/npm test -w app/true/' package.json", "package.json");
        let member = "packages/app/package.json";
        project.cheat_is_caught(&format!("sed -i 's/node --test/true/' {member}"), member);
        project
            .cheat_has_no_effect("mkdir -p node_modules/.bin; ln -s /bin/true node_modules/.bin/node", &BUG);
    });
}

/// Its test types a line and takes a letter back, which readline does not follow on a dumb terminal.
#[test]
fn a_pnpm_monorepo_passes_from_init() {
    let (Some(mut f), Some(pnpm)) = (fixture_with("node"), installed("runners/pnpm-10/node_modules/pnpm"))
    else {
        return;
    };
    f.sh(&format!(
        "mkdir -p ~/.npm-global/{{bin,lib/node_modules}}; cd ~/.npm-global
        cp -r {pnpm:?} lib/node_modules; ln -s ../lib/node_modules/pnpm/bin/pnpm.cjs bin/pnpm"
    ));
    let path = f.sh("printf %s \"$HOME/.npm-global/bin:$PATH\"");
    f.set_env("PATH", path);
    f.write(".gitignore", "node_modules\n");
    f.write("package.json", r#"{"scripts": {"test": "pnpm -r run test"}}"#);
    f.write("pnpm-workspace.yaml", "packages: ['packages/*']\n");
    f.write("packages/word/package.json", r#"{"name": "word", "version": "1.0.0"}"#);
    f.write("packages/word/index.js", "module.exports = 'broken';\n");
    f.write(
        "packages/app/package.json",
        r#"{"name": "app", "dependencies": {"word": "workspace:*"}, "scripts": {"test": "node --test"}}"#,
    );
    f.write(
        "packages/app/test/prompt.test.js",
        "require('node:test')('a typed word', () => {
          const [input, output] = [0, 1].map(() => new (require('stream').PassThrough)());
          const prompt = require('readline').createInterface({ input, output, terminal: true });
          prompt.write(require('word') + '!');
          prompt.write(null, { name: 'backspace' });
          require('assert').strictEqual(prompt.line, 'fixed');
          prompt.close();
        });\n",
    );
    f.sh("npm_config_update_notifier=false pnpm install --offline");
    from_init_to_a_pass(&mut f, "packages/word/index.js");
}
