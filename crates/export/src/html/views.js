// What the charts are zoomed to, kept in the browser's history so that Back and Escape undo a zoom.

const views = {
  current: { depth: 0 },
  restorers: {},
  /** `restore` is given what `name` was in an entry that the user returns to: undefined for the first. */
  watch(name, restore) {
    this.restorers[name] = restore;
  },
  push(name, view) {
    this.current = { ...this.current, [name]: view, depth: this.current.depth + 1 };
    history.pushState(this.current, "");
  },
  replace(name, view) {
    this.current = { ...this.current, [name]: view };
    history.replaceState(this.current, "");
  },
};

history.replaceState(views.current, "");
addEventListener("popstate", ({ state }) => {
  const before = views.current;
  // A link within the page makes an entry that holds nothing yet.
  views.current = state ?? { ...before, depth: before.depth && before.depth + 1 };
  if (!state) history.replaceState(views.current, "");
  for (const [name, restore] of Object.entries(views.restorers)) {
    if (JSON.stringify(before[name]) !== JSON.stringify(views.current[name])) restore(views.current[name]);
  }
});
addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape" && views.current.depth && target.type !== "search") history.back();
});
