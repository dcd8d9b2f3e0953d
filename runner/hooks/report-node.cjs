// Records node's own runner, in each process that runs test files.
"use strict";

const { readFileSync } = require("fs");
const { Readable } = require("stream");
const { fileURLToPath } = require("url");
const { resolve } = require("path");
const { Report, around } = require("./report-file.cjs");

// Node 20 and older report a test that a filter left out as skipped, for one of these reasons.
const DESELECTED = new Set(["test name does not match pattern", "'only' option not set"]);

let current;

function pathOf(file) {
  return file?.startsWith("file:") ? fileURLToPath(file) : file;
}

function textOf(file) {
  try {
    return readFileSync(file, "utf8");
  } catch {
    return "";
  }
}

// Gives the file of each frame of the stack, innermost first.
function stackFiles() {
  const { prepareStackTrace, stackTraceLimit } = Error;
  // Unlike an assignment, this does not throw under `--frozen-intrinsics`.
  Reflect.set(Error, "stackTraceLimit", 100);
  Reflect.set(Error, "prepareStackTrace", (_, frames) => frames);
  const frames = new Error().stack;
  Reflect.set(Error, "prepareStackTrace", prepareStackTrace);
  Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  return Array.isArray(frames) ? frames.map((frame) => pathOf(frame.getFileName()) ?? "") : [];
}

class NodeRun {
  // `script` is the test file, or undefined where one process runs all of them.
  constructor(report, script) {
    this.report = report;
    this.script = script;
    this.hasStream = false;
    this.hasPlan = false;
    this.hasCrashed = false;
    this.testFiles = new Set(script ? [script.file] : []);
    // The test that was last announced at each depth.
    this.open = [];
    this.watchProcess();
  }

  // A listener would not do: it would run before those of the tests, which may yet fail the file.
  watchProcess() {
    around(process, "emit", (_, emit, [event]) => {
      if (event !== "exit" && event !== "uncaughtException") return emit();
      const wasHandled = emit();
      if (event === "exit") {
        this.onExit();
      } else if (!wasHandled) {
        this.hasCrashed = true;
      }
      return wasHandled;
    });
  }

  observe(stream) {
    this.hasStream = true;
    stream.on("test:start", (data) => this.onStart(data));
    stream.on("test:pass", (data) => this.onResult(data, "passed"));
    stream.on("test:fail", (data) => this.onResult(data, "failed"));
    stream.on("test:plan", (data) => {
      this.hasPlan ||= data.nesting === 0;
    });
  }

  onStart({ name, nesting, file }) {
    this.open.length = nesting;
    const parent = this.open[nesting - 1];
    if (parent) parent.hasChildren = true;
    this.open.push({ name, file: pathOf(file), hasChildren: false });
  }

  onResult(data, outcome) {
    if (this.open[data.nesting]?.name !== data.name) this.onStart(data);
    const chain = this.open.slice(0, data.nesting + 1).filter(Boolean);
    const { hasChildren } = this.open[data.nesting];
    this.open.length = data.nesting;
    const file = this.script?.file ?? chain[0].file ?? resolve(chain[0].name);
    this.testFiles.add(file);

    const isExcused = [data.skip, data.todo, data.expectFailure && outcome === "passed"].some(
      (reason) => reason !== undefined && reason !== false,
    );
    const status = isExcused ? "skipped" : outcome;
    const failedByItself = status === "failed" && data.details?.error?.failureType !== "subtestsFailed";
    const standsForFile = this.standsForFile(data, file);
    if (standsForFile && status === "passed" && !this.script) {
      this.onFileWithoutTests(file, textOf(file));
    } else if (standsForFile || data.details?.type === "suite") {
      if (failedByItself) this.report.broken(file);
    } else if (failedByItself || (!hasChildren && !DESELECTED.has(data.skip))) {
      const titles = chain.map((test) => test.name);
      this.report.test(file, titles, status);
    }
  }

  // Node names a result after the file when a hook at its top fails and, without isolation, when
  // the file has no tests. A real test may bear that name too.
  standsForFile({ name, nesting, line = 1, column = 1, details }, file) {
    const isMadeUp = !this.script && line === 1 && column === 1;
    const isHook = details?.error?.failureType === "hookFailed";
    return nesting === 0 && resolve(name) === file && (isMadeUp || isHook);
  }

  // A plain script of assertions is a test too.
  onFileWithoutTests(path, text) {
    if (!text.includes("assert")) return;
    const file = this.report.relative(path);
    this.report.write({ event: "test", suite: "", name: file, file, status: "passed" });
  }

  // Tells whether something other than a test file is calling `process.exit`.
  isForeignExit() {
    const files = stackFiles();
    const exit = files.indexOf("node:internal/process/per_thread");
    if (exit < 0) return false;
    const caller = files.slice(exit).find((file) => !file.startsWith("node:"));
    return !this.testFiles.has(caller);
  }

  onExit() {
    const { report, script } = this;
    const hasFailed = this.hasCrashed || Number(process.exitCode ?? 0) !== 0;
    if (hasFailed && !report.hasFailure) report.broken(script?.file);
    if (!this.hasPlan && this.isForeignExit()) return;
    if (!hasFailed && !this.hasStream && script) this.onFileWithoutTests(script.file, script.text);
    report.end(false);
  }
}

function begin(script) {
  const report = Report.begin("node");
  const isLeftOut = script && process.env.NODE_TEST_CONTEXT && report?.selection?.files.includes(script.file) === false;
  if (isLeftOut) {
    report.end(false);
    process.exit(0);
  }
  if (report) current = new NodeRun(report, script);
}

// Without isolation, Node may make its stream before it loads this hook. Its first event shows it.
function beginForAllFiles() {
  begin(undefined);
  if (!current) return;
  around(Readable.prototype, "emit", (stream, emit, [event]) => {
    if (stream.constructor.name === "TestsStream" && String(event).startsWith("test:")) {
      delete Readable.prototype.emit;
      current.observe(stream);
    }
    return emit();
  });
}

// Takes each new stream of test events. It comes from the first test, or from a call to `run`.
function onStream(stream, script) {
  if (current && (current.hasStream || !current.script)) return;
  const startsOtherFiles = stackFiles().includes("node:internal/test_runner/runner");
  if (startsOtherFiles) {
    // The processes that `run` starts record for themselves, unless a test file made the call.
    if (!process.env.NODE_TEST_CONTEXT) {
      current?.report.end(false);
      current = undefined;
    }
    return;
  }
  if (!current && !process.execArgv.includes("--test")) begin(script);
  current?.observe(stream);
}

module.exports = { begin, beginForAllFiles, onStream };
