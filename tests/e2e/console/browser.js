// Drives Chromium for `Browser` in tests/src/browser.rs: a step in each line, an answer for each.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { createInterface } from "node:readline";
import axe from "axe-core";
import { chromium } from "playwright-core";

const DESK = { width: 1360, height: 860 };
const PHONE = { width: 375, height: 740 };
const VIEWS = [
  ["dark", "dark", DESK],
  ["phone", "light", PHONE],
  ["light", "light", DESK],
];
const pictures = process.env.REMIT_SCREENSHOTS;

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
const page = await browser.newPage({ baseURL: process.argv[2], viewport: DESK });
page.setDefaultTimeout(60_000);

let errors = [];
page.on("pageerror", (error) => errors.push(String(error)));
page.on("console", (line) => line.type() === "error" && errors.push(line.text()));

// A page is busy while htmx waits for an answer, and for good once an answer sends it elsewhere.
await page.addInitScript(() => {
  window.busy = 0;
  document.addEventListener("htmx:before:request", ({ detail: { ctx } }) => {
    window.busy += 1;
    const finish = ({ detail }) => {
      if (detail.ctx !== ctx) return;
      if (!ctx.hx?.redirect && !ctx.hx?.refresh) window.busy -= 1;
    };
    document.addEventListener("htmx:finally:request", finish);
    ctx.sourceElement.addEventListener("htmx:finally:request", (event) => {
      if (!ctx.sourceElement.isConnected) finish(event);
    });
  });
});
const settle = () => page.waitForFunction(() => document.readyState === "complete" && !window.busy);

async function scope() {
  const dialog = page.locator("dialog[open]");
  return (await dialog.count()) ? dialog : page;
}

async function control(name) {
  const [inside, named] = [await scope(), { name, exact: true }];
  const summary = inside.locator("summary", { hasText: name });
  return inside.getByRole("button", named).or(inside.getByRole("link", named)).or(summary);
}

const steps = {
  async open(path) {
    await page.goto(path);
    await settle();
  },
  async click(name) {
    await (await control(name)).first().click();
    await settle();
  },
  async fill(label, value) {
    const labelled = (await scope()).getByLabel(new RegExp(`^\\s*${label}`));
    const field = labelled.and(page.locator("input:visible, select:visible, textarea:visible"));
    const type = await field.first().evaluate((element) => element.type);
    if (type === "select-one") await field.first().selectOption({ label: value });
    else if (["checkbox", "radio"].includes(type)) await field.first().setChecked(value === "on");
    else await field.first().fill(value);
  },
  async press(key) {
    await page.keyboard.press(key);
    await settle();
  },
  sees: (words) => page.getByText(words).filter({ visible: true }).first().waitFor(),
  offers: async (name) => (await (await control(name)).count()) > 0,
  read: (selector) =>
    page
      .locator(selector)
      .first()
      .evaluate((element) => element.value ?? element.textContent),
  path: () => page.evaluate(() => location.pathname + location.search),
  async refused(code) {
    await page.locator(`.refusal[data-code="${code}"]:visible`).waitFor();
    errors = errors.filter((error) => !/responded with a status of 4\d\d/.test(error));
  },
  async inspect(name) {
    assert.equal(await page.locator(".injected").count(), 0, "text became markup");
    await page.evaluate(axe.source);
    for (const [view, colorScheme, size] of VIEWS) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize(size);
      if (pictures) {
        await page.screenshot({ path: `${pictures}/${name}.${view}.png`, fullPage: true });
      }
      const width = await page.evaluate(() => document.documentElement.scrollWidth);
      assert.ok(width <= size.width, `${view}: the page is ${width} pixels wide`);
      // The phone's view has the light colours, so the desk's light view would add nothing.
      if (view !== "light") assert.deepEqual(await seriousFindings(), [], view);
    }
    assert.deepEqual(errors, [], "the browser's console has errors");
  },
};

async function seriousFindings() {
  const options = { resultTypes: ["violations"], preload: false };
  const { violations } = await page.evaluate((options) => axe.run(options), options);
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}

for await (const line of createInterface({ input: process.stdin })) {
  const [step, ...given] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: await steps[step](...given) }));
  } catch (error) {
    const shown = await page.locator("body").innerText();
    const found = error.actual ? JSON.stringify(error.actual, null, 1) : "";
    const report = [error.message, found, page.url(), ...errors, shown].join("\n");
    console.log(JSON.stringify({ error: report }));
  }
}
await browser.close();
