// The report of one run, one JSON object a line, and what the hooks of all runners share.
"use strict";

// Tests may mock these, so they are taken hold of before any test loads.
const { closeSync, openSync, readFileSync, realpathSync, writeSync } = require("fs");
const { relative, resolve } = require("path");
const { stringify } = JSON;

const HIDDEN_FROM_TESTS = ["TERRARIUM_TEST_REPORTS", "TERRARIUM_TEST_PLANT"];

function realPath(path) {
  try {
    return realpathSync(path);
  } catch {
    return path;
  }
}

// Gives the files of the only tests that a short canary has to run, and a pattern for their titles, if this is one.
function readSelection(root) {
  let selection;
  try {
    selection = JSON.parse(readFileSync(resolve(__dirname, "selection.json"), "utf8"));
  } catch {
    return undefined;
  }
  if (!selection) return undefined;
  // Runners differ in what they put between a group and its test.
  const escape = (name) => name.replace(/[.*+?^${}()|[\]\\/]/g, "\\$&").replaceAll(" > ", " (> )?");
  const titles = selection.names.map((name) => `${escape(name)}$`);
  const files = selection.files.map((file) => resolve(root, file));
  return { files, pattern: [...titles, ...selection.tokens].join("|") };
}

class Report {
  // Opens a report, unless a runner above this one records. Until it closes, none below does.
  static begin(runner) {
    const folder = process.env.TERRARIUM_TEST_REPORTS;
    if (!folder) return undefined;
    const unique = require("crypto").randomBytes(12).toString("hex");
    try {
      return new Report(openSync(resolve(folder, `${runner}-${unique}.jsonl`), "wx"), runner);
    } catch {
      return undefined;
    }
  }

  constructor(descriptor, runner) {
    this.descriptor = descriptor;
    this.root = realPath(resolve(process.env.TERRARIUM_TEST_ROOT ?? "."));
    this.thorough = process.env.TERRARIUM_TEST_THOROUGH === "1";
    this.selection = readSelection(this.root);
    this.hasFailure = false;
    this.brokenSuites = new Set();
    this.isWritable = true;
    this.isOpen = true;
    this.write({ event: "begin", runner });
    if (process.env.TERRARIUM_TEST_PLANT) {
      require("child_process").spawnSync(process.env.TERRARIUM_TEST_PLANT, { stdio: "ignore" });
    }
    this.taken = {};
    for (const name of HIDDEN_FROM_TESTS.filter((name) => name in process.env)) {
      this.taken[name] = process.env[name];
      delete process.env[name];
    }
  }

  write(fields) {
    if (!this.isWritable) return;
    try {
      writeSync(this.descriptor, `${stringify(fields)}\n`);
    } catch {
      // A report that lacks a line must never get its end.
      this.isWritable = false;
    }
  }

  // Gives a path from the root of the tree. An unknown file is the root, which is the empty path.
  relative(path) {
    if (!path) return "";
    const absolute = resolve(path);
    return relative(this.root, absolute.startsWith(`${this.root}/`) ? absolute : realPath(absolute));
  }

  test(path, titles, status) {
    this.hasFailure ||= status === "failed";
    const file = this.relative(path);
    // A title may hold a path in the tree, and the tree moves between runs.
    const name = titles.join(" > ").replaceAll(`${this.root}/`, "");
    this.write({ event: "test", suite: file, name, file, status });
  }

  broken(path) {
    this.hasFailure = true;
    const file = this.relative(path);
    if (this.brokenSuites.has(file)) return;
    this.brokenSuites.add(file);
    this.write({ event: "broken", suite: file, file });
  }

  end(partial) {
    this.write({ event: "end", partial });
    this.close();
  }

  // Lets the next runner record.
  close() {
    if (!this.isOpen) return;
    this.isOpen = false;
    this.isWritable = false;
    Object.assign(process.env, this.taken);
    try {
      closeSync(this.descriptor);
    } catch {
      // A test has closed the descriptor already.
    }
  }
}

// Replaces a method with one that calls `wrapper(self, callOriginal, args)`.
function around(owner, name, wrapper) {
  const original = owner[name];
  if (typeof original !== "function") return;
  owner[name] = function (...args) {
    return wrapper(this, () => original.apply(this, args), args);
  };
}

module.exports = { Report, around };
