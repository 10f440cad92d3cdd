// Numbers, times and names as people read them.

const SHARES =
  /(^|[/_])(accuracy(_gain)?(_low|_high)?|consistency|length_baseline|prefers_longer|((win|eos)_rate|pass_at_[1k])(_low|_high)?|share|fraction)$/;
// People name their own rewards, and one called `accuracy` may have any scale.
const A_REWARD = /(^|[/_])reward\/[^/]+$/;

export const count = (value) => value.toLocaleString("en-US");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (value) => `${(100 * value).toFixed(1).replace("-", "−")}%`;
export const bytes = (size) =>
  size >= 2 ** 30 ? `${(size / 2 ** 30).toFixed(1)} GiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;
export const isShare = (name) => (SHARES.test(name) && !A_REWARD.test(name)) || name.includes("subset_accuracy/");
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

/** Ids share their start, so the end tells them apart. */
export const shortId = (id) => id.slice(-6);

export function metric(name, value) {
  if (value == null) return number(value);
  return name.endsWith("_bytes") ? bytes(value) : isShare(name) ? percent(value) : number(value);
}

export function number(value) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (Number.isInteger(value) || size >= 1000) return count(Math.round(value)).replace("-", "−");
  const text = size < 0.001 ? value.toExponential(1) : value.toFixed(size < 10 ? 3 : size < 100 ? 2 : 1);
  return text.replace(/^-/, "−");
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const [minutes, hours] = [Math.floor(whole / 60), Math.floor(whole / 3600)];
  if (minutes < 1) return `${whole} s`;
  if (hours < 1) return minutes < 10 ? `${minutes} min ${whole % 60} s` : `${minutes} min`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
}
