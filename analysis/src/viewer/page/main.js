// Connects the parts of the page to the view.

import { showDetails } from 'viewer/details.js';
import { byId, showError } from 'viewer/dom.js';
import { listen } from 'viewer/input.js';
import { showLegend } from 'viewer/legend.js';
import { showPanelChoices } from 'viewer/panels.js';
import { showProfile } from 'viewer/profile.js';
import { showSelection } from 'viewer/selection.js';
import { notify, watch } from 'viewer/state.js';
import { showSummary } from 'viewer/summary.js';
import { redraw } from 'viewer/timeline.js';

/** The sums wait this many milliseconds, so that they hold up neither the first picture nor a drag. */
const SELECTION_DELAY = 120;

addEventListener('unhandledrejection', ({ reason }) => showError(reason));
showSummary();
showPanelChoices();
listen();
watch((view) => view, redraw);
watch(({ spot }) => spot, showDetails);
watch(
  ({ search }) => search,
  () => (showLegend(), showProfile()),
);
let timer = 0;
watch(
  ({ selection, ranks, toggled }) => [selection, ranks, toggled.includes('samples')],
  () => {
    byId('scope').ariaBusy = 'true';
    clearTimeout(timer);
    timer = setTimeout(showSelection, SELECTION_DELAY);
  },
);

// The page's scroll bar changes the width too.
let width = byId('canvas').clientWidth;
new ResizeObserver(() => width !== (width = byId('canvas').clientWidth) && notify(true)).observe(byId('canvas'));
addEventListener('resize', redraw);
matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => notify(true));
