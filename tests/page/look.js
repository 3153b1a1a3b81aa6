// node look.js URL VERDICT PICTURE [POLLS]
// Opens the status page in Chromium, waits for the verdict, saves a picture and prints what it shows.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

const [url, verdict, picture, polls = "4"] = process.argv.slice(2);
const onPath = (process.env.PATH ?? "").split(delimiter).map((dir) => join(dir, "chromium"));
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? onPath.find(existsSync),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    // Whatever Chromium itself wants to look up, it reaches nothing but the page.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
try {
  const page = await browser.newPage({ viewport: { width: 1120, height: 400 } });
  page.setDefaultTimeout(60_000);
  /** @type {{ errors: string[], elsewhere: string[] }} */
  const noted = { errors: [], elsewhere: [] };
  page.on("pageerror", (error) => noted.errors.push(error.message));
  page.on("console", (message) => message.type() === "error" && noted.errors.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || noted.elsewhere.push(request.url()));
  await page.goto(url);
  await page.locator("#verdict", { hasText: verdict }).waitFor();
  for (let poll = 0; poll < Number(polls); poll++) {
    await page.waitForResponse(`${url}status`);
  }
  await page.screenshot({ path: picture, fullPage: true });
  console.log(JSON.stringify({ ...noted, ...(await page.evaluate(shown)) }));
} finally {
  await browser.close();
}

/** Runs in the page. */
function shown() {
  /** @param {string} selector */
  const texts = (selector) => [...document.querySelectorAll(selector)].map((element) => element.textContent);
  const series = [...document.querySelectorAll("polyline")];
  return {
    nodes: texts(".node .name"),
    states: texts(".node .state"),
    edges: texts(".edge").length,
    commands: texts(".finding code"),
    moving: series.filter((line) => line.getBBox().height > 0).map((line) => line.getAttribute("class")),
  };
}
