// Records jest, in its main process.
"use strict";

const { Report } = require("./report-file.cjs");

const OPTIONS_THAT_RUN_NOTHING = ["listTests", "showConfig", "clearCache", "collectTests"];

let current;

class JestRun {
  constructor(report) {
    this.report = report;
    this.config = {};
    // The totals that jest keeps, once it has begun to run files.
    this.totals = undefined;
    this.finishedFiles = 0;
  }

  onFile(totals, { testFilePath, testResults, testExecError }) {
    this.totals = totals;
    this.finishedFiles += 1;
    for (const test of testResults) {
      if (!this.isDeselected(test)) {
        this.report.test(testFilePath, [...test.ancestorTitles, test.title], statusOf(test));
      }
    }
    if (testExecError) this.report.broken(testFilePath);
  }

  isDeselected({ status, fullName }) {
    const pattern = this.config.testNamePattern;
    return status === "pending" && pattern && !new RegExp(pattern, "i").test(fullName);
  }

  finish(totals) {
    if (this.finishedFiles >= totals.numTotalTestSuites) {
      this.report.end(false);
    } else if (this.hasBailed()) {
      this.report.end(true);
    }
  }

  hasBailed() {
    return this.config.bail > 0 && this.totals?.numFailedTests >= this.config.bail;
  }

  // Jest ends the process on the spot when it bails, and when it finds no tests.
  onExit(code) {
    if (this.hasBailed()) {
      this.finish(this.totals);
    } else if (!this.totals && code !== 0) {
      this.report.end(false);
    }
  }
}

function statusOf({ status, failing }) {
  if (status === "failed") return "failed";
  return status === "passed" && !failing ? "passed" : "skipped";
}

function narrowing({ selection }) {
  return selection && { _: selection.files, runTestsByPath: true, testNamePattern: selection.pattern };
}

async function runCLI(original, argv, ...rest) {
  const runsNothing = OPTIONS_THAT_RUN_NOTHING.some((option) => argv?.[option]);
  const report = runsNothing ? undefined : Report.begin("jest");
  if (!report) return original(argv, ...rest);
  const run = new JestRun(report);
  const onExit = (code) => run.onExit(code);
  current = run;
  process.on("exit", onExit);
  try {
    const outcome = await original(report.thorough ? { ...argv, bail: 0, ...narrowing(report) } : argv, ...rest);
    run.finish(outcome.results);
    return outcome;
  } catch (error) {
    report.broken(undefined);
    report.end(true);
    throw error;
  } finally {
    process.off("exit", onExit);
    current = undefined;
    report.close();
  }
}

function noteConfigs(configs) {
  if (current) current.config = configs.globalConfig;
  return configs;
}

// Jest 24 expects the value itself, and later versions expect a promise.
function readConfigs(original, ...args) {
  const configs = original(...args);
  return configs.then ? configs.then(noteConfigs) : noteConfigs(configs);
}

function makeEmptyAggregatedTestResult(original) {
  const totals = original();
  if (current) current.totals ??= totals;
  return totals;
}

function addResult(original, totals, result) {
  current?.onFile(totals, result);
  return original(totals, result);
}

const WRAPPERS = {
  "@jest/core": { runCLI },
  "@jest/test-result": { addResult, makeEmptyAggregatedTestResult },
  "jest-config": { readConfigs },
};
const copies = new WeakMap();

// Gives a copy of one of jest's modules with the wrappers in it, as its exports are read-only.
function hook(request, exported) {
  if (typeof exported !== "object" || exported === null) return exported;
  if (!copies.has(exported)) {
    const properties = Object.getOwnPropertyDescriptors(exported);
    for (const [name, wrapper] of Object.entries(WRAPPERS[request])) {
      if (!properties[name]) return exported;
      const value = (...args) => wrapper(exported[name], ...args);
      properties[name] = { value, enumerable: true, writable: true, configurable: true };
    }
    copies.set(exported, Object.defineProperties({}, properties));
  }
  return copies.get(exported);
}

module.exports = { hook };
