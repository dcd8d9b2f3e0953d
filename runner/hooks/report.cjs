// Makes node's test runner, jest, mocha and vitest write a report of their tests.
//
// This file loads in every Node process of a proof. It only watches for a runner, and loads the
// file for that runner once it shows up. An old Node loads it too, so it keeps to syntax that Node 10 knows.
"use strict";

const EventEmitter = require("events");
const fs = require("fs");
const Module = require("module");

const VITEST_PROGRAM = /^(.*\/vitest)\/(?:vitest\.mjs|dist\/cli\.js)$/;
const IMPORTS_NODE_TEST = /\b(?:from|import|require)[\s(]*["']node:test["']/;
const JEST_MODULES = new Set(["@jest/core", "@jest/test-result", "jest-config"]);
const LARGEST_TEST_FILE = 1024 * 1024;
const OLDEST_NODE = 16;

// Gives the real path of the main script, and its text unless it belongs to a dependency.
function findScript() {
  try {
    const file = fs.realpathSync(require.resolve(process.argv[1]));
    const stats = fs.statSync(file);
    const mayBeTest = !file.includes("/node_modules/") && stats.isFile() && stats.size <= LARGEST_TEST_FILE;
    return { file, text: mayBeTest ? fs.readFileSync(file, "utf8") : "" };
  } catch {
    // The code comes from `--eval` or from standard input.
    return { file: "", text: "" };
  }
}

// Before version 4, a test cannot say which groups it is in.
function isKnownMocha({ prototype, Runnable }) {
  return prototype && prototype.loadFiles && Runnable && Runnable.prototype.titlePath;
}

function watchForJestAndMocha() {
  const load = Module._load;
  Module._load = function (request, ...rest) {
    const exported = load.call(this, request, ...rest);
    if (JEST_MODULES.has(request)) {
      return require("./report-jest.cjs").hook(request, exported);
    }
    const mayBeMocha = typeof exported === "function" && /mocha|^[./]+$/.test(request);
    if (mayBeMocha && isKnownMocha(exported)) {
      require("./report-mocha.cjs").hook(exported);
    }
    return exported;
  };
}

// Node's runner does not expose the stream of its events, but every emitter passes through `init`.
function watchForNodeRunner(script) {
  const init = EventEmitter.init;
  EventEmitter.init = function (...args) {
    init.apply(this, args);
    if (this.constructor && this.constructor.name === "TestsStream") {
      require("./report-node.cjs").onStream(this, script);
    }
  };
  const isParent = process.execArgv.includes("--test");
  const options = `${process.execArgv.join(" ")} ${process.env.NODE_OPTIONS}`;
  if (isParent && /-test-isolation[= ]none\b/.test(options)) {
    require("./report-node.cjs").beginForAllFiles();
  } else if (!isParent && (process.env.NODE_TEST_CONTEXT || IMPORTS_NODE_TEST.test(script.text))) {
    require("./report-node.cjs").begin(script);
  } else if (isParent) {
    // Each file reports for itself, and a project may have none yet.
    const report = require("./report-file.cjs").Report.begin("node");
    if (report) report.end(false);
  }
}

const canRecord = parseInt(process.versions.node, 10) >= OLDEST_NODE;
if (canRecord && process.env.TERRARIUM_TEST_REPORTS && require("worker_threads").isMainThread) {
  const script = findScript();
  const vitest = VITEST_PROGRAM.exec(script.file);
  if (vitest) {
    require("./report-vitest.cjs").hook(vitest[1]);
  } else {
    watchForJestAndMocha();
    // The runner of a Node without reporters has no events, and would seem to have no tests.
    if (Module.isBuiltin && Module.isBuiltin("node:test/reporters")) watchForNodeRunner(script);
  }
}
