export type { SpotfallProps } from "./props";
export { Spotfall } from "./spotfall";
