// The previews of one session's versions and layers: an overview of each, and a detail of the visible region.
// A preview's `stride` is its downsampling factor. A `region` is { rect, stride }.

import { callAction } from "./gradio-client.js";
import { containsRect, intersectRects } from "./rect.js";

async function decodePreview({ url, rect, stride }) {
  const image = Object.assign(new Image(), { src: url });
  await image.decode();
  return { image, rect, stride };
}

export class PreviewCache {
  #overviews = new Map();
  #details = new Map();

  constructor(session) {
    this.session = session;
  }

  /** Returns the part of `preview` that the history stores. */
  async addOverview(preview) {
    this.#overviews.set(preview.id, await decodePreview(preview));
    return { id: preview.id, rect: preview.rect };
  }

  /** Returns the previews to draw, in order. A detail that covers all of `region` replaces the overview. */
  get(id, region) {
    const [overview, detail] = [this.#overviews.get(id), this.#details.get(id)];
    const visibleRect = overview && intersectRects(overview.rect, region.rect);
    if (!visibleRect) return [];
    if (!detail || overview.stride <= region.stride) return [overview];
    return containsRect(detail.rect, visibleRect) ? [detail] : [overview, detail];
  }

  /** Returns whether all of `region` is cached at its stride or a finer one. */
  isLoaded(id, region) {
    return this.#overviews.has(id) && this.get(id, region).every(({ stride }) => stride <= region.stride);
  }

  async load(id, region, signal) {
    const parameters = { session: this.session, key: id };
    if (!this.#overviews.has(id)) {
      await this.addOverview((await callAction("get_overview", parameters, { signal })).preview);
    }
    if (this.isLoaded(id, region)) return;
    const { preview } = await callAction("get_detail", { ...parameters, ...region }, { signal });
    // For a very large screen the server uses a coarser stride. Recording the requested one prevents a retry loop.
    if (preview) this.#details.set(id, { ...(await decodePreview(preview)), stride: region.stride });
  }
}
