// The undo history of one image. Strokes, selections and edits are steps in one list, and the displayed state is
// derived from the first `stepCount` of them. It can be serialized as JSON.

/** Drops the eraser strokes that precede everything else, so that a list of only those counts as empty. */
function trimErasing(operations) {
  const start = operations.findIndex(({ kind }) => kind !== "erase");
  return start < 0 ? [] : operations.slice(start);
}

/**
 * A step is one of:
 *   { added, replaced, people }              appends the operations `added`. `replaced` maps the id of a layer to the
 *                                            operation that takes its index, or to null. `people` are the operations
 *                                            that a click toggles from now on. Each of the three is optional
 *   { clear: "mask" | "protection" }
 *   { version, action, request, seconds }    a fill or an extension, with its request so that it can be repeated
 */
export class EditHistory {
  constructor({ session, name, marginSteps, original, steps = [], stepCount = 0 }) {
    Object.assign(this, { session, name, marginSteps, original, steps, stepCount });
  }

  addStep(step) {
    this.steps.splice(this.stepCount++, Infinity, step);
  }

  /** The last step that is not undone. */
  get lastStep() {
    return this.steps[this.stepCount - 1];
  }

  /** The displayed version, as { id, rect }. */
  get version() {
    return this.steps.slice(0, this.stepCount).findLast((step) => step.version)?.version ?? this.original;
  }

  get isEdited() {
    return this.version !== this.original;
  }

  get operations() {
    return this.getMasks().operations;
  }

  /** Returns the `operations` of the mask and of the `protection`, and the `people`, after `pendingOperations`. */
  getMasks(pendingOperations = []) {
    let [operations, protection, people] = [[], [], []];
    for (const step of [...this.steps.slice(0, this.stepCount), { added: pendingOperations }]) {
      const { added = [], replaced, clear, action } = step;
      if (clear === "mask" || action === "fill_mask") [operations, people] = [[], []];
      if (clear === "protection") protection = [];
      if (replaced) operations = operations.flatMap((each) => (each.id in replaced ? (replaced[each.id] ?? []) : each));
      people = step.people ?? people;
      operations.push(...added.filter(({ kind }) => kind !== "protect"));
      protection.push(...added.filter(({ kind }) => kind === "protect" || kind === "erase"));
    }
    return { operations: trimErasing(operations), protection: trimErasing(protection), people };
  }
}
