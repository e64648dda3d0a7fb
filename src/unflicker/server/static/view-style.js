// Validates the viewer page's settings, and applies those of its appearance.
import { getSetting } from "./settings.js";

export const isOverlay = getSetting("overlay") !== null;
export const settingErrors = [];

function getValidatedSetting(name, defaultValue, isValid, expected) {
  const value = getSetting(name) ?? defaultValue;
  if (value === null || isValid(value)) return value;
  settingErrors.push(`${name} is "${value}"; expected ${expected}.`);
  return defaultValue;
}

export const getNumberSetting = (name, defaultValue, min, max) =>
  getValidatedSetting(name, defaultValue, (value) => value >= min && value <= max, `a number from ${min} to ${max}`);
const getColourSetting = (name) =>
  getValidatedSetting(name, null, (value) => CSS.supports("color", value), "a CSS colour");

// A `pixels` of null selects a size by the viewport's width.
export function setFontSize(pixels) {
  document.body.style.setProperty("--size", pixels && `${Math.round(pixels)}px`);
}

export function applyStyleSettings() {
  const position = getValidatedSetting("place", "bottom", (value) => /^(top|bottom)$/.test(value), "top or bottom");
  document.body.classList.add(isOverlay ? "overlay" : "page", position);
  document.body.style.setProperty("--colour", getColourSetting("colour"));
  document.body.style.setProperty("--background", getColourSetting("background"));
  document.body.style.setProperty("--lines", Math.round(getNumberSetting("lines", 2, 1, 20)));
  setFontSize(getNumberSetting("size", null, 8, 400));
}
