// `cargo xtask lint` installs these modules, and names their folder in NODE_PATH.
const { configs } = require('@eslint/js');
const { browser } = require('globals');

module.exports = [
  {
    files: ['*.js'],
    languageOptions: { globals: browser },
    rules: {
      ...configs.recommended.rules,
      eqeqeq: 'error',
      'no-var': 'error',
      'prefer-const': ['error', { destructuring: 'all' }],
    },
  },
];
