// Draws the timeline whenever the view changes: at once with the blocks at hand, and again as finer ones arrive.

import { palette } from 'viewer/colours.js';
import { byId, clearCanvas } from 'viewer/dom.js';
import { frame as currentFrame } from 'viewer/layout.js';
import { drawAxis, drawNames } from 'viewer/margins.js';
import { locations } from 'viewer/model.js';
import {
  collectArrows,
  collectMarks,
  drawArrows,
  drawInspected,
  drawOutliers,
  drawPath,
  drawSelection,
} from 'viewer/overlays.js';
import { collectOverview, drawOverview } from 'viewer/overview.js';
import { collectPanels, drawPanels } from 'viewer/panels.js';
import { MAX_ROWS, collectRows, drawRows } from 'viewer/rows.js';
import { matcher } from 'viewer/search.js';
import { isOn, view } from 'viewer/state.js';
import { isServed } from 'viewer/store.js';
import { Collector } from 'viewer/tracks.js';

/** While blocks are on their way, the picture is drawn at most this often, in milliseconds. */
const INTERIM_DELAY = 120;

/** @type {import('viewer/inspect.js').Inspected | null} */
let inspected = null;
let [latest, isScheduled, lastDrawn] = [0, false, 0];

function collect() {
  const [collector, frame] = [new Collector(), currentFrame()];
  const rows = collectRows(collector, frame);
  frame.calls = new Map(rows.map(({ row, calls }) => [row.location, calls]));
  const lacksDetail = collector.lacksDetail;
  const messages = collectArrows(collector, frame, 'messages');
  const others = {
    launches: collectArrows(collector, frame, 'launches'),
    marks: collectMarks(collector, frame),
    panels: collectPanels(collector, frame),
    overview: collectOverview(collector, frame),
  };
  return { frame, rows, messages, lacksDetail, missing: collector.missing, ...others };
}

/** @param {ReturnType<typeof collect>} scene */
function draw({ frame, rows, messages, launches, marks, panels, overview, lacksDetail }) {
  const [context, colours] = [clearCanvas('canvas', frame.top + frame.height), palette(matcher(view.search))];
  drawAxis(context, frame);
  context.save();
  context.rect(0, frame.top, frame.left, frame.height);
  context.clip();
  drawNames(context, frame);
  context.restore();
  context.beginPath();
  context.rect(frame.left, frame.top - 4, frame.width, frame.height + 4);
  context.clip();
  drawRows(context, frame, rows, colours, messages);
  const arrows = (/** @type {'messages' | 'launches'} */ track, /** @type {Map<number, number[][]>} */ inView) =>
    isOn('messages') &&
    frame.visible.some(({ location }) => locations[location].tracks[track]) &&
    !drawArrows(context, frame, track, inView) &&
    `Zoom in to see the ${track}.`;
  const notes = [
    arrows('messages', messages),
    arrows('launches', launches),
    marks.path.length > 0 && !drawPath(context, frame, marks.path) && 'The critical path is simplified.',
    marks.outliers?.length
      ? '▲ marks a task that is unusually long for its kind.'
      : !marks.outliers && 'Zoom in to see outlying tasks.',
    frame.visible.length > MAX_ROWS &&
      `Only one thread in ${Math.ceil(frame.visible.length / MAX_ROWS)} is drawn; show fewer rows to see all.`,
    lacksDetail && !isServed && 'This file has only summaries at this zoom; rtrace view has every event.',
  ];
  drawOutliers(context, frame, marks.outliers ?? []);
  drawSelection(context, frame);
  if (inspected) drawInspected(context, frame, inspected);
  drawPanels(frame, panels);
  drawOverview(frame, overview(), colours);
  byId('notes').textContent = notes.filter(Boolean).join(' ');
  lastDrawn = performance.now();
}

/** The state of the body says when the picture is final. */
export function redraw() {
  const own = ++latest;
  document.body.dataset.state = 'drawing';
  if (isScheduled) return;
  isScheduled = true;
  requestAnimationFrame(async () => {
    const [turn, started] = [Math.max(own, latest), performance.now()];
    isScheduled = false;
    // During a drag or a turn of the wheel, each step is drawn at once.
    for (let isMoving = started - lastDrawn < INTERIM_DELAY; turn === latest; isMoving = false) {
      const scene = collect();
      if (!scene.missing.length || isMoving || performance.now() - Math.max(started, lastDrawn) > INTERIM_DELAY)
        draw(scene);
      if (!scene.missing.length) return void (document.body.dataset.state = 'ready');
      await Promise.all(scene.missing);
    }
  });
}

/** @param {import('viewer/inspect.js').Inspected | null} what */
export function outline(what) {
  inspected = what;
  redraw();
}
