// The parts of the page that are the report's, and do not change with the view.

import { elementsOf } from 'viewer/details.js';
import { byId, make } from 'viewer/dom.js';
import { count, counted, duration, percent } from 'viewer/format.js';
import { leadTo } from 'viewer/layout.js';
import { locations, processes, shown } from 'viewer/model.js';
import { description } from 'viewer/store.js';

/** @param {number} seconds */
const time = (seconds) => duration(1e9 * seconds);

export function showSummary() {
  const { archive, events, span, findings, warnings, efficiency, waits, tasks, tracks } = description;
  const ranks = new Set(
    shown.map((location) => locations[location].process).filter((process) => processes[process].isRank),
  ).size;
  document.title = `${archive} · rtrace`;
  byId('title').textContent = archive;
  const threads = shown.length === ranks ? '' : counted(shown.length, 'thread');
  byId('facts').textContent = [
    ranks && counted(ranks, 'rank'),
    threads,
    duration(span[1] - span[0]),
    counted(events, 'event'),
  ]
    .filter(Boolean)
    .join(' · ');
  byId('findings').replaceChildren(
    ...findings.map(({ text, place: { start_seconds, end_seconds, location } }) =>
      make('li', {}, leadTo(make('a', {}, text), { span: [1e9 * start_seconds, 1e9 * end_seconds], location })),
    ),
  );
  byId('warnings').replaceChildren(...warnings.map((text) => make('li', {}, text)));
  byId('show-messages').hidden = !locations.some(({ tracks }) => tracks.messages);
  /** @type {HTMLElement} */ (byId('show-path').parentElement).hidden = !tracks.path;

  /** @type {Facts[]} */
  const all = [
    {
      title: 'Efficiency',
      rows: !efficiency
        ? []
        : [
            ['parallel', percent(efficiency.parallel)],
            ['load balance', percent(efficiency.load_balance)],
            ['communication', percent(efficiency.communication)],
            ['serialisation', percent(efficiency.serialisation)],
            ['transfer', percent(efficiency.transfer)],
          ],
    },
    {
      title: 'Waits, summed over threads',
      rows: waits.filter(([, seconds]) => seconds > 0).map(([name, seconds]) => [name, time(seconds)]),
    },
    {
      title: 'Tasks',
      rows: !tasks
        ? []
        : [
            ['number', count(tasks.count)],
            ['span', time(tasks.span)],
            ['idle share', percent(tasks.idle)],
            ['area bound', time(tasks.area)],
            ['critical-path bound', time(tasks.chain)],
          ],
    },
  ];
  const lists = all.filter(({ rows }) => rows.length).map((facts) => make('div', {}, ...elementsOf([facts])));
  byId('summary').replaceChildren(...lists);
}
