// Lints for the console and its tests.

import js from "@eslint/js";
import globals from "globals";

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  { ignores: ["**/vendor/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error", "no-var": "error", "no-eval": "error" } },
  {
    files: ["crates/server/console/*.js"],
    languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } },
    rules: {
      "no-restricted-properties": [
        "error",
        ...MARKUP.map((property) => ({ property, message: "Set text as text: use dom.js." })),
      ],
    },
  },
  // Tests also hold functions that run in the page.
  {
    files: ["tests/console/*.js"],
    languageOptions: { globals: { ...globals.node, ...globals.browser } },
  },
];
