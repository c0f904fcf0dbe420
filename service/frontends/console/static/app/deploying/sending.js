// Sends the form's files, and shows how far that is.
import { button, fill, h } from "../../dom.js";
import { bytes } from "../../format.js";
import { upload } from "../api.js";

/** One check or deployment, which may take several calls. */
export class Sending {
  #cancelling = new AbortController();
  #bar = h("progress", { "aria-label": "Upload" });
  #text = h("span", "Asking the server");
  #cancel = button("Cancel", () => this.#cancelling.abort(), "quiet");
  signal = this.#cancelling.signal;
  element = h("div.working", { role: "status" }, this.#bar, this.#text, this.#cancel);

  constructor(files, mostBytes) {
    Object.assign(this, { files, mostBytes });
  }

  check(options, activity) {
    return this.#send("POST", "api/v1/check", options, activity);
  }

  /** A server that has the whole upload adds the version, even if its client leaves. */
  store(path, options) {
    const activity = "Storing the model. It is too late to cancel, but you can delete the version.";
    return this.#send("PUT", path, options, activity, () => this.#cancel.remove());
  }

  #send(method, path, options, activity, onSent = () => {}) {
    const { size } = this.files;
    if (size > this.mostBytes)
      throw new Error(
        `The files take ${bytes(size)}, but --max-upload allows ${bytes(this.mostBytes)}.`,
      );
    const onProgress = (sent, total) => {
      fill(this.#text, sent < total ? `Uploading ${bytes(sent)} of ${bytes(total)}` : activity);
      if (sent < total) return void (this.#bar.value = sent / total);
      this.#bar.removeAttribute("value");
      onSent();
    };
    fill(this.#text, "Uploading");
    const form = this.files.form();
    form.append("options", JSON.stringify(options));
    return upload(method, path, form, onProgress, this.signal);
  }
}
