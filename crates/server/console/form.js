// The forms that create or edit a pipeline, and that launch one job.

import { call, get, likelyProject, path, post, projects } from "./api.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { pipelineAddress } from "./pipelines.js";
import { address } from "./router.js";
import { card, debounced, empty, field, form, heading, input, notice, prose, reason } from "./widgets.js";
import { launchOf, pairsBox, workloadFields } from "./workload.js";

/** @import { Child } from "./dom.js" */
/** @import { Launch, Pipeline, Preview, Workload } from "./types.d.ts" */

const [BATCH, STREAMING] = ["PIPELINE_TYPE_BATCH", "PIPELINE_TYPE_STREAMING"];
const EDITED = "displayName,workload,scheduleInfo,objectives,dependsOn,retryConfig";
const PAUSE_MILLISECONDS = 300;
const SCHEDULES = {
  "*/15 * * * *": "Every 15 minutes",
  "0 * * * *": "Every hour",
  "0 6 * * *": "Every day at 06:00",
  "0 6 * * MON": "Mondays at 06:00",
};

/**
 * @param {string} title
 * @param {Child[]} content
 */
function section(title, ...content) {
  return card(title, "", h("div", "stack padded", ...content));
}

/**
 * @param {string} id
 * @param {[value: string, label?: string][]} options
 */
function suggestions(id, options) {
  return h(
    "datalist",
    { id },
    options.map(([value, label]) => h("option", { value, label })),
  );
}

/**
 * The fields that say what a pipeline or a job is called, and where.
 * @param {"editPipelines" | "launchJobs"} permission
 * @param {{ project: string, location: string, id: string }} [old]
 */
function nameFields(permission, old) {
  const shared = { required: true, disabled: Boolean(old) };
  const id = input({
    ...shared,
    name: "name",
    value: old?.id,
    pattern: "[A-Za-z0-9_\\-]+",
    maxlength: 200,
    title: "Letters, digits, - and _",
  });
  const project = input({
    ...shared,
    name: "project",
    value: old?.project ?? likelyProject(permission),
    list: "projects",
  });
  const location = input({ ...shared, name: "location", value: old?.location ?? "us-central1" });
  const known = suggestions(
    "projects",
    projects(permission).map((name) => [name]),
  );
  const element = h(
    "div",
    "multiples",
    field("Name", id),
    field("Project", project),
    field("Location", location),
    known,
  );
  return {
    element,
    id,
    project: () => project.value,
    parent: () => path`projects/${project.value}/locations/${location.value}`,
  };
}

/** @param {Pipeline | undefined} old */
function timingFields(old) {
  const schedule = input({
    name: "schedule",
    class: "mono",
    list: "schedules",
    placeholder: "0 6 * * *",
    value: old?.scheduleInfo?.schedule,
  });
  const zone = input({ name: "zone", list: "zones", placeholder: "UTC", value: old?.scheduleInfo?.timeZone });
  const after = input({ name: "after", value: old?.dependsOn?.join(", ") });
  const element = section(
    "When it runs",
    h(
      "div",
      "halves",
      field("Schedule", schedule, "In cron. With none, it runs on demand."),
      field("Time zone", zone, "For the schedule and the dates in paths."),
    ),
    field("Waits for", after, "Other pipelines, with commas between. With no schedule, it runs whenever they do."),
    suggestions("schedules", Object.entries(SCHEDULES)),
    suggestions(
      "zones",
      Intl.supportedValuesOf("timeZone").map((name) => [name]),
    ),
  );
  const read = () => ({
    scheduleInfo:
      schedule.value || zone.value
        ? { schedule: schedule.value || undefined, timeZone: zone.value || undefined }
        : undefined,
    dependsOn: after.value.split(/[\s,]+/).filter(Boolean),
  });
  return { element, read };
}

/** @param {Pipeline | undefined} old */
function objectiveFields(old) {
  const duration = input({ name: "duration", placeholder: "10m", value: old?.objectives?.duration });
  const freshness = input({ name: "freshness", placeholder: "30s", value: old?.objectives?.freshness });
  const retries = input({ name: "retries", type: "number", min: 0, max: 20, value: old?.retryConfig?.retryCount ?? 0 });
  const delay = input({ name: "delay", placeholder: "1m", value: old?.retryConfig?.minBackoffDuration });
  const forBatch = field("Duration objective", duration, "A longer job raises an alert.");
  const forStream = field("Freshness objective", freshness, "Staler results raise an alert.");
  const element = h(
    "div",
    "multiples",
    forBatch,
    forStream,
    field("Retries", retries, "Of a failed launch or job."),
    field("First retry after", delay, "Each wait is twice the last."),
  );
  const read = () => ({
    objectives: forBatch.hidden
      ? { freshness: freshness.value || undefined }
      : { duration: duration.value || undefined },
    retryConfig: { retryCount: Number(retries.value), minBackoffDuration: delay.value || undefined },
  });
  return { element, read, forBatch, forStream };
}

/**
 * The old launch with new values, so that what the form has no field for is kept.
 * @param {Launch} chosen
 * @param {Record<string, string>} labels
 * @param {Launch} old
 * @returns {Launch}
 */
function merged(chosen, labels, old = {}) {
  const hasLabels = Object.keys(labels).length > 0 || old.environment?.additionalUserLabels;
  const environment = hasLabels ? { ...old.environment, additionalUserLabels: labels } : old.environment;
  const hasParameters = Object.keys(chosen.parameters ?? {}).length > 0 || old.parameters;
  return {
    ...old,
    containerSpecGcsPath: undefined,
    yaml: undefined,
    ...chosen,
    parameters: hasParameters ? chosen.parameters : undefined,
    environment,
  };
}

/**
 * @param {Launch} launch
 * @param {Workload} old
 * @returns {Workload}
 */
function asWorkload(launch, { dataflowLaunchTemplateRequest: classic, dataflowFlexTemplateRequest: flex } = {}) {
  const { containerSpecGcsPath: gcsPath, ...launchParameters } = launch;
  if (classic && gcsPath) return { dataflowLaunchTemplateRequest: { ...classic, gcsPath, launchParameters } };
  return { dataflowFlexTemplateRequest: { ...flex, launchParameter: launch } };
}

/**
 * @param {Preview} preview
 * @param {boolean} isStream
 * @param {boolean} isFilledIn
 */
function previewOf({ schedule, timeZone, runs, warnings, problem }, isStream, isFilledIn) {
  const words = isStream
    ? "A stream starts at once, and runs until it is stopped."
    : schedule
      ? `${schedule} Times are in ${timeZone}.`
      : "It has no schedule.";
  const notes = [
    h("p", "soft small", words),
    isFilledIn && problem && notice("bad", problem),
    warnings.map((text) => notice("wary", text)),
  ];
  const run = (/** @type {Preview["runs"][0]} */ { period, parameters }) =>
    h(
      "li",
      {},
      h("strong", {}, schedule ? moment(period, timeZone) : "If it were run now"),
      Object.entries(parameters).map(([name, value]) => h("code", { class: "soft", title: name }, value)),
    );
  const shown = runs.filter(({ parameters }) => schedule || Object.keys(parameters).length > 0);
  return [h("div", "stack padded", ...notes), h("ol", "upcoming", shown.map(run))];
}

/** @param {{ project: string, location: string, id: string }} [place] of the pipeline to edit */
export async function pipelineForm(place) {
  /** @type {Pipeline | undefined} */
  const old =
    place && (await get(path`/v1/projects/${place.project}/locations/${place.location}/pipelines/${place.id}`));
  const oldLaunch = old && launchOf(old.workload);
  const [names, timing, objectives] = [nameFields("editPipelines", place), timingFields(old), objectiveFields(old)];
  const labels = pairsBox("labels", oldLaunch?.launch.environment?.additionalUserLabels);
  const kinds = [
    h("option", { value: BATCH }, "Batch: a job for each period"),
    h("option", { value: STREAMING, selected: old?.type === STREAMING }, "Streaming: one job that runs on"),
  ];
  const type = h("select", { name: "type", disabled: Boolean(old) }, kinds);
  const outlook = h("div", { "aria-live": "polite" });
  const workload = await workloadFields(oldLaunch, names.project, (isStreaming) => {
    if (!old && isStreaming !== undefined) type.value = isStreaming ? STREAMING : BATCH;
    onChange();
  });
  const read = () => ({
    name: names.id.value || "unnamed",
    displayName: old?.displayName,
    type: type.value,
    workload: asWorkload(merged(workload.read(), labels.read(), oldLaunch?.launch), old?.workload),
    ...(type.value === BATCH && timing.read()),
    ...objectives.read(),
  });
  /** @returns {Promise<Preview>} */
  const preview = () => post(`/v1/${names.parent()}/pipelines:preview`, read());
  const look = debounced(PAUSE_MILLISECONDS, async (isLatest) => {
    const { yaml, containerSpecGcsPath } = workload.read();
    if (!yaml && !containerSpecGcsPath)
      return outlook.replaceChildren(
        empty("", "Choose a template to see the next runs, and the paths that each will use."),
      );
    const isFilledIn = !page.querySelector("[name^='parameter:']:invalid");
    const shown = await preview().then(
      (found) => previewOf(found, type.value === STREAMING, isFilledIn),
      (error) => [h("div", "padded", notice("bad", reason(error)))],
    );
    if (isLatest()) outlook.replaceChildren(...shown);
  });
  const onChange = () => {
    timing.element.hidden = objectives.forBatch.hidden = type.value === STREAMING;
    objectives.forStream.hidden = type.value === BATCH;
    look();
  };
  const save = async () => {
    const { problem } = await preview();
    if (problem) throw new Error(problem);
    /** @type {Pipeline} */
    const saved = await (old
      ? call("PATCH", `/v1/${old.name}?updateMask=${EDITED}`, read())
      : post(`/v1/${names.parent()}/pipelines`, read()));
    location.hash = pipelineAddress(saved.name);
  };
  const help =
    "In a path or a table's name, `%Y %m %d %H %M %S` stand for the run's time, and `{-2h}` or `{-1d}` shifts it.";
  const placeholders = h("p", "soft small padded", prose(help));
  const fields = h(
    "div",
    "stack",
    section("Pipeline", names.element),
    section("What it runs", workload.elements, field("Type", type)),
    timing.element,
    section(
      "Objective, retries and labels",
      objectives.element,
      field("Labels", labels.box, "One to a line. Each of its jobs gets them."),
    ),
  );
  const title = heading(place ? `Edit ${place.id}` : "New pipeline", {
    crumbs: [h("a", { href: "#/pipelines" }, "Pipelines")],
    below: old?.type === STREAMING && "A change to what it runs updates the stream in place, with its state.",
  });
  const body = h("div", "sided", fields, h("div", "sticky", card("Next runs", "", placeholders, outlook)));
  const page = form(
    "stack",
    [title, body],
    footer(old ? "Save" : "Create pipeline", old ? pipelineAddress(old.name) : "#/pipelines"),
    save,
  );
  page.addEventListener("input", onChange);
  workload.start();
  onChange();
  return page;
}

/**
 * @param {string} verb
 * @param {string} back
 */
function footer(verb, back) {
  return h("footer", "row", h("button", "primary", verb), h("a", { class: "button", href: back }, "Cancel"));
}

export async function jobForm() {
  const [names, labels] = [nameFields("launchJobs"), pairsBox("labels")];
  const workload = await workloadFields(undefined, names.project, () => undefined);
  const launch = async () => {
    const launchParameter = { ...merged(workload.read(), labels.read()), jobName: names.id.value };
    /** @type {{ job: { id: string } }} */
    const { job } = await post(`/v1b3/${names.parent()}/flexTemplates:launch`, { launchParameter });
    location.hash = address(["jobs", job.id]);
  };
  const title = heading("New job", {
    crumbs: [h("a", { href: "#/jobs" }, "Jobs")],
    below: "It runs once. A pipeline adds a schedule and an objective.",
  });
  const fields = [
    section("Job", names.element, field("Labels", labels.box, "One to a line.")),
    section("What it runs", workload.elements),
  ];
  return form("stack narrow", [title, fields], footer("Run job", "#/jobs"), launch);
}
