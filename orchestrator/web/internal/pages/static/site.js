// Conveniences: copying, menus, tips on charts, and live progress. Every page works without them.
"use strict";

function offerCopying(root) {
  for (const button of root.querySelectorAll("button.copy")) {
    button.hidden = false;
    button.addEventListener("click", async () => {
      const listing = button.previousElementSibling;
      try {
        await navigator.clipboard.writeText(listing.textContent);
        button.textContent = "Copied";
      } catch {
        // Browsers keep the clipboard from a page on plain HTTP.
        getSelection().selectAllChildren(listing);
        button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
      }
      setTimeout(() => (button.textContent = "Copy"), 1500);
    });
  }
}

// A chart is one stop for the Tab key. Arrows walk its points, and a pointer need only come near one.
function offerTips(chart) {
  const plot = chart.querySelector(".plot");
  const marks = [...plot.querySelectorAll(".mark")];
  const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true });
  chart.append(tip);
  for (const mark of marks) {
    const title = mark.querySelector("title");
    mark.setAttribute("aria-label", title.textContent);
    title.remove();
  }
  let current;
  const show = (mark) => {
    current?.classList.remove("near");
    current = mark;
    tip.hidden = !mark;
    plot.classList.toggle("pointing", Boolean(mark?.hasAttribute("href")));
    if (!mark) return;
    mark.classList.add("near");
    tip.textContent = mark.getAttribute("aria-label");
    const at = mark.getBoundingClientRect();
    const frame = chart.getBoundingClientRect();
    tip.style.left = Math.max(4, Math.min(at.x - frame.x - tip.offsetWidth / 2, frame.width - tip.offsetWidth - 4)) + "px";
    tip.style.top = at.y - frame.y - tip.offsetHeight - 10 + "px";
  };
  const nearest = (event) => {
    if (event.target.closest(".event")) return undefined;
    const frame = plot.closest(".frame").getBoundingClientRect();
    const padding = getComputedStyle(plot.closest(".frame"));
    const x = event.clientX - frame.x - parseFloat(padding.paddingLeft);
    const y = event.clientY - frame.y - parseFloat(padding.paddingTop);
    let found;
    let least = 40;
    for (const mark of marks) {
      const shape = mark.firstElementChild;
      const distance = Math.hypot(shape.x.baseVal.value - x, shape.y.baseVal.value - y);
      if (distance < least) [found, least] = [mark, distance];
    }
    return found;
  };
  // A finger cannot hover, so its first tap on a point shows the tip, and only its second follows the link.
  let firstTap = false;
  plot.addEventListener("pointerdown", (event) => {
    firstTap = event.pointerType === "touch" && nearest(event) !== current;
    show(nearest(event));
  });
  plot.addEventListener("pointermove", (event) => event.pointerType === "touch" || show(nearest(event)));
  plot.addEventListener("pointerleave", (event) => event.pointerType === "touch" || show());
  plot.addEventListener("click", (event) => {
    if (firstTap && current && event.detail > 0) return event.preventDefault();
    const link = !event.target.closest("a") && nearest(event)?.getAttribute("href");
    if (link) location.assign(link);
  });
  plot.tabIndex = 0;
  chart.addEventListener("focusout", () => show());
  chart.addEventListener("keydown", (event) => {
    const from = marks.indexOf(document.activeElement);
    const last = marks.length - 1;
    const to = { ArrowLeft: from < 0 ? last : from - 1, ArrowRight: from + 1, Home: 0, End: last }[event.key];
    if (event.key === "Escape") show();
    if (!marks[to] || event.altKey || event.metaKey) return;
    event.preventDefault();
    marks[to].focus();
    show(marks[to]);
  });
}

function offerMenus(root) {
  for (const menu of root.querySelectorAll("select[data-submits]")) {
    menu.form.querySelector("button").hidden = true;
    menu.addEventListener("change", () => menu.form.submit());
  }
  for (const button of root.querySelectorAll("button.swap")) {
    const { base, candidate } = button.form.elements;
    button.hidden = false;
    // Their options go too, since one may hold a typed value that the other lacks.
    button.addEventListener("click", () => {
      const [values, options] = [[base.value, candidate.value], [...base.options]];
      base.replaceChildren(...candidate.options);
      candidate.replaceChildren(...options);
      [candidate.value, base.value] = values;
    });
  }
}

function enhance(root) {
  offerMenus(root);
  offerCopying(root);
  root.querySelectorAll(".chart").forEach(offerTips);
}

// Says what the reader is doing that new content would undo, or nothing.
function inUse(main) {
  if (!getSelection().isCollapsed) return "text is selected";
  if (main.querySelector("details[open]")) return "something is unfolded";
  if (main.querySelector(":is(input, select, textarea):focus, .chart :focus, :active")) return "you are using the page";
  return "";
}

// Replaces the content, and leaves the focus and the tables' scrolling where they were.
function replace(main, fresh) {
  const nameOf = (element) => [element.tagName, element.ariaLabel, element.getAttribute("href"), element.closest("form, details")?.outerHTML].join();
  const focused = main.contains(document.activeElement) && document.activeElement;
  const scrolled = [...main.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  main.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((table, i) => (table.scrollLeft = scrolled[i] ?? 0));
  enhance(fresh);
  if (!focused) return;
  [...fresh.querySelectorAll(focused.tagName)].find((element) => nameOf(element) === nameOf(focused) && (element.tagName !== "BUTTON" || element.textContent === focused.textContent))
    ?.focus({ preventScroll: true });
}

// Brings the page up to date, or returns why it may not be.
async function update() {
  const response = await fetch(location.href);
  const answer = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status === 401) return "You are signed out, or your token is revoked or expired, so this page is no longer updated. Reload it to sign in.";
  if (!response.ok) return `This page may be out of date: ${answer.querySelector("main p").textContent}`;
  const [main, fresh] = [document.querySelector("main"), answer.querySelector("main")];
  const [account, current] = [document.querySelector(".account"), answer.querySelector(".account")];
  if (account.outerHTML !== current.outerHTML) account.replaceWith(current);
  if (fresh.outerHTML === served) return "";
  const use = inUse(main);
  if (use) return `This page is out of date. Updates wait while ${use}.`;
  served = fresh.outerHTML;
  replace(main, fresh);
  return "";
}

async function refresh() {
  if (!document.hidden) {
    const notice = await update().catch(() => "The server is not answering, so this page may be out of date.");
    const stale = document.querySelector(".stale");
    if (stale.textContent !== notice) stale.textContent = notice;
  }
  scheduleRefresh();
}

function scheduleRefresh() {
  const seconds = document.querySelector("main").dataset.refresh;
  if (seconds) setTimeout(refresh, 1000 * seconds);
}

let served = document.querySelector("main").outerHTML;
enhance(document);
scheduleRefresh();
