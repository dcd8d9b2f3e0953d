// For the extensions that `connect` installs. It joins `hook.js` and one other into a module, below the
// lines that define `terrarium` and `projectHookOf`.
import { createRequire } from "node:module";

const js = createRequire(new URL("../target/eslint/", import.meta.url))("@eslint/js");
const globals = (...names) => ({ globals: Object.fromEntries(names.map((name) => [name, "readonly"])) });

export default [
  js.configs.recommended,
  {
    files: ["**/{pi,opencode}.js"],
    languageOptions: globals("process", "terrarium", "isUnwanted", "notePrompt", "refusalOfCall", "refusalOfStop"),
  },
  {
    files: ["**/hook.js"],
    languageOptions: globals("process", "terrarium", "projectHookOf"),
    rules: { "no-unused-vars": ["error", { varsIgnorePattern: "^(refusalOf|notePrompt|isUnwanted)" }] },
  },
  // The hooks that make a test runner write a report.
  {
    files: ["runner/hooks/*.cjs"],
    languageOptions: { ecmaVersion: 2021, ...globals("process", "__dirname") },
  },
  // A syntax error in this file would stop every program of an old Node.
  { files: ["runner/hooks/report.cjs"], languageOptions: { ecmaVersion: 2019 } },
];
