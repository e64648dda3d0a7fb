// DOM helpers. Text is only ever assigned as `textContent`, so it is never parsed as markup.
export const getElement = (id) => document.getElementById(id);

export const createElement = (tag, textContent = "", properties = {}) =>
  Object.assign(document.createElement(tag), { textContent }, properties);

// Assign only on a change: screen readers announce every assignment in a live region.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Return a function that renders an array into `list`, with one `createRow(item)` per item.
// A row is reused while its item is identical, so that it keeps the keyboard focus.
export function createListRenderer(list, createRow) {
  let rowsByItem = new Map();
  return (items) => {
    const previousRows = rowsByItem;
    rowsByItem = new Map(items.map((item) => [item, previousRows.get(item) ?? createRow(item)]));
    for (const [item, row] of previousRows) if (!rowsByItem.has(item)) row.remove();
    for (const [index, row] of [...rowsByItem.values()].entries()) {
      if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
    }
  };
}
