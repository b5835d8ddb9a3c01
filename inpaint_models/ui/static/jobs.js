// A FIFO queue of the user's commands, so that the controls stay usable while a request is in progress.

export class JobQueue {
  /** Each is { label, operation, addsStep, controller }. The first is running. */
  pending = [];
  #tail = Promise.resolve();

  constructor(onChange, onError) {
    Object.assign(this, { onChange, onError });
  }

  /** `operation` is a mask operation to display while the job is pending. `addsStep`: the job adds to the history. */
  add({ label, operation, addsStep = true }, task) {
    const job = { label, operation, addsStep, controller: new AbortController() };
    const { signal } = job.controller;
    const setLabel = (text) => {
      job.label = text;
      this.onChange();
    };
    const onQueuePosition = (position) => setLabel(position ? `Waiting, with ${position} ahead` : label);
    const onUploadProgress = (fraction) => setLabel(`Uploading, ${Math.round(100 * fraction)}%`);
    this.pending.push(job);
    this.onChange();
    this.#tail = this.#tail.then(async () => {
      try {
        if (!signal.aborted) await task({ signal, onQueuePosition, onUploadProgress });
      } catch (error) {
        if (!signal.aborted) this.onError(error);
      }
      this.#remove(job);
    });
  }

  #remove(job) {
    this.pending = this.pending.filter((other) => other !== job);
    this.onChange();
  }

  cancel(...jobs) {
    for (const job of jobs) {
      job.controller.abort();
      this.#remove(job);
    }
  }
}
