// Records vitest, in the process of its command line program.
"use strict";

const fs = require("fs");
const Module = require("module");
const { join } = require("path");
const { pathToFileURL } = require("url");
const { Report, around } = require("./report-file.cjs");

let current;

class VitestRun {
  constructor(report, vitest) {
    this.report = report;
    this.vitest = vitest;
    this.hasFiles = false;
    this.lacksResults = false;
    if (report.thorough) {
      for (const { config } of [vitest, ...vitest.projects]) config.bail = 0;
    }
    if (report.selection) {
      for (const { config } of [vitest, ...vitest.projects]) config.testNamePattern = new RegExp(report.selection.pattern);
    }
  }

  recordSuite(file, suite, titles) {
    if (suite.result?.errors?.length) this.report.broken(file);
    for (const task of suite.tasks) {
      if (task.type === "suite") {
        this.recordSuite(file, task, [...titles, task.name]);
      } else {
        this.recordTest(file, task, [...titles, task.name]);
      }
    }
  }

  recordTest(file, test, titles) {
    const state = test.result?.state ?? test.mode;
    if (state === "fail") {
      this.report.test(file, titles, "failed");
    } else if (state === "pass") {
      this.report.test(file, titles, test.fails ? "skipped" : "passed");
    } else if (state !== "skip" && state !== "todo") {
      this.lacksResults = true;
    } else if (this.isSelected(titles)) {
      this.report.test(file, titles, "skipped");
    }
  }

  // Which separator the pattern is matched against depends on the version.
  isSelected(titles) {
    const pattern = this.vitest.config.testNamePattern;
    return !pattern || [" ", " > "].some((separator) => titles.join(separator).match(pattern));
  }

  finish(hasThrown) {
    const { report, vitest } = this;
    for (const file of vitest.state.getFiles()) {
      this.lacksResults ||= !file.result && file.mode !== "skip" && file.mode !== "todo";
      this.recordSuite(file.filepath, file, []);
    }
    if (!vitest.config.dangerouslyIgnoreUnhandledErrors) {
      for (const error of vitest.state.getUnhandledErrors()) report.broken(error?.VITEST_TEST_PATH);
    }
    if (hasThrown && this.hasFiles) {
      report.broken(undefined);
      report.end(true);
    } else if (report.hasFailure) {
      report.end(vitest.config.bail > 0);
    } else if (!this.lacksResults) {
      report.end(false);
    }
  }
}

async function start(vitest, original, args) {
  const report = vitest.mode === "benchmark" ? undefined : Report.begin("vitest");
  if (!report) return original();
  const run = new VitestRun(report, vitest);
  current = run;
  if (report.selection) args[0] = report.selection.files;
  // Vitest 1 ends the process on the spot when it finds no tests.
  process.once("exit", () => {
    if (!run.hasFiles) report.end(false);
  });
  let hasThrown = true;
  try {
    const result = await original();
    hasThrown = false;
    return result;
  } finally {
    run.finish(hasThrown);
    report.close();
  }
}

function runFiles(_, original) {
  if (current) current.hasFiles = true;
  return original();
}

// Vitest 1 exports its class nowhere. Its plugin makes an instance, which this setter catches.
function catchPrototype(plugin) {
  let prototype;
  Object.defineProperty(Object.prototype, "mode", {
    configurable: true,
    set() {
      prototype ??= Object.getPrototypeOf(this);
    },
  });
  try {
    plugin().catch(() => {});
  } finally {
    delete Object.prototype.mode;
  }
  return prototype;
}

// The class is not public, but it is in a chunk that the public module imports.
async function hookClass(folder) {
  const dist = join(folder, "dist");
  const [chunk] = /\.\/\w+\/cli-api[\w.-]*\.js/.exec(fs.readFileSync(join(dist, "node.js"), "utf8"));
  const exported = Object.values(await import(pathToFileURL(join(dist, chunk)).href));
  const named = (name) => exported.find((value) => value?.name === name);
  const prototype = named("Vitest")?.prototype ?? catchPrototype(named("VitestPlugin"));
  around(prototype, "start", start);
  around(prototype, "runFiles", runFiles);
}

// Holds back the program of the package in `folder` until its class is hooked.
function hook(folder) {
  around(Module, "runMain", (_, runMain) => {
    // A version that cannot be hooked runs as it would have, and writes no report.
    hookClass(folder).then(runMain, runMain);
  });
}

module.exports = { hook };
