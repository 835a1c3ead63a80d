// Paths count from the top of the repository, which is where `npm run lint` runs ESLint.

import js from '@eslint/js';
import globals from 'globals';

/** These read text as markup. The page has no need of them. */
const MARKUP = ['innerHTML', 'outerHTML', 'insertAdjacentHTML', 'setHTMLUnsafe', 'srcdoc', 'write'];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: ['error', 'smart'],
      'prefer-const': 'error',
      'no-eval': 'error',
      'no-implied-eval': 'error',
      'no-new-func': 'error',
    },
  },
  {
    files: ['src/**'],
    rules: { 'no-restricted-properties': ['error', ...MARKUP.map((property) => ({ property }))] },
  },
  { files: ['tests/**'], languageOptions: { globals: globals.node } },
];
