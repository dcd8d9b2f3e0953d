// Records mocha, in its main process.
"use strict";

const { Report, around } = require("./report-file.cjs");

const hooked = new WeakSet();
const runs = new WeakMap();

class MochaRun {
  constructor(report, mocha) {
    this.report = report;
    this.loadingFile = undefined;
    this.isIdle = false;
    // The line of the latest test waits here, as a hook after the test may still fail it.
    this.latest = undefined;
    this.recorded = 0;
    this.hasCrashed = false;
    mocha.suite.on("pre-require", (_, file) => {
      this.loadingFile = file;
    });
    if (report.thorough) {
      mocha.options.bail = false;
      mocha.suite.bail(false);
    }
    if (report.selection) mocha.grep(new RegExp(report.selection.pattern));
    process.once("exit", () => this.flush());
    // A program may load the files only to list the tests.
    process.once("beforeExit", () => {
      if (this.isIdle) report.end(false);
    });
  }

  onLoadError() {
    this.report.broken(this.loadingFile);
    this.report.end(true);
  }

  observe(runner) {
    runner.on("test", (test) => this.moveTo(test));
    runner.on("pass", (test) => this.note(test, "passed"));
    runner.on("pending", (test) => this.note(test, "skipped"));
    runner.on("fail", (runnable) => this.onFailure(runnable));
    runner.on("retry", () => {
      this.latest = undefined;
    });
    runner.on("suite", () => this.flush());
    runner.on("suite end", () => this.flush());
    runner.once("end", () => this.finish(runner));
    // Before version 7, a run without tests is over before anyone can listen.
    if (runner.stats?.end) this.finish(runner);
  }

  // In parallel mode each event has its own copy of the test, so the id says which it is.
  isLatest(test) {
    const idOf = (test) => test.__mocha_id__ ?? test;
    return this.latest !== undefined && idOf(this.latest.test) === idOf(test);
  }

  moveTo(test) {
    if (this.isLatest(test)) return;
    this.flush();
    this.latest = { test, status: undefined };
  }

  note(test, status) {
    this.moveTo(test);
    if (this.latest.status !== "failed") this.latest.status = status;
  }

  onFailure(runnable) {
    if (this.isLatest(runnable)) {
      this.latest.status = "failed";
      return;
    }
    // This is a hook, which stops the rest of its suite, or a late error from an earlier test.
    const belongsToTest = /^"(before|after) each" hook/.test(runnable.title);
    if (belongsToTest && this.latest) this.latest.status = "failed";
    const file = runnable.file ?? runnable.parent?.file;
    // An error outside all files makes mocha give up on the run.
    this.hasCrashed ||= !file;
    this.report.broken(file);
  }

  flush() {
    const { test, status } = this.latest ?? {};
    this.latest = undefined;
    if (!status) return;
    this.recorded += 1;
    this.report.test(test.file, test.titlePath(), status);
  }

  finish(runner) {
    this.flush();
    const lacksResults = this.recorded < runner.grepTotal(runner.suite);
    if (this.report.hasFailure) {
      const mayHaveStopped = Boolean(this.hasCrashed || runner._abort || runner.suite.bail());
      // In parallel mode the main process does not know how many tests there are.
      this.report.end(mayHaveStopped && (lacksResults || runner.isParallelMode?.() === true));
    } else if (!lacksResults && !runner._abort) {
      this.report.end(false);
    }
    this.report.close();
  }
}

// Gives the run that is being recorded for this instance, and begins one if it may.
function runOf(mocha) {
  if (!runs.get(mocha)?.report.isOpen) {
    const report = mocha.options.dryRun ? undefined : Report.begin("mocha");
    runs.set(mocha, report && new MochaRun(report, mocha));
  }
  return runs.get(mocha);
}

function loadFiles(mocha, load) {
  const run = runOf(mocha);
  if (!run) return load();
  try {
    const loaded = load();
    run.isIdle = true;
    return loaded;
  } catch (error) {
    run.onLoadError();
    throw error;
  }
}

function loadFilesAsync(mocha, load) {
  const run = runOf(mocha);
  if (!run) return load();
  return load().then(
    (loaded) => {
      run.isIdle = true;
      return loaded;
    },
    (error) => {
      run.onLoadError();
      throw error;
    },
  );
}

function runTests(mocha, start) {
  const run = runOf(mocha);
  const runner = start();
  if (run) {
    run.isIdle = false;
    run.observe(runner);
  }
  return runner;
}

function hook(Mocha) {
  if (hooked.has(Mocha.prototype)) return;
  hooked.add(Mocha.prototype);
  around(Mocha.prototype, "loadFiles", loadFiles);
  around(Mocha.prototype, "loadFilesAsync", loadFilesAsync);
  around(Mocha.prototype, "run", runTests);
}

module.exports = { hook };
