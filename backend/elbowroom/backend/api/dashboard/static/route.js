// What is shown is all in the address, so that it can be linked to: #/?sort=cpu, or #/node?name=NAME&range=24h.

let lastFleet = "#/";
addEventListener("hashchange", ({ oldURL }) => {
  const { hash } = new URL(oldURL);
  if (!hash.startsWith("#/node")) lastFleet = hash || "#/";
});

export function current() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { page, query: new URLSearchParams(query) };
}

/** Notes a choice without adding a step to the browser's history. An empty value is left out. */
export function remember(choices) {
  const { page, query } = current();
  for (const [key, value] of Object.entries(choices)) {
    if (value) query.set(key, value);
    else query.delete(key);
  }
  history.replaceState(null, "", `#/${page}${query.size ? `?${query}` : ""}`);
}

/** The fleet as the reader left it. */
export const fleetLink = () => lastFleet;
export const nodeLink = (name) => `#/node?${new URLSearchParams({ name })}`;
export const rowKey = (row) => row.hypervisor_uuid ?? row.name;
export const known = (table, key, otherwise) => (Object.hasOwn(table, key) ? key : otherwise);
