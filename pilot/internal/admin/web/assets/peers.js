// Asking the other replicas. Each question costs writes to the store, so an
// answer is used for a few seconds, and is renewed while the page goes on.

import { query } from "./address.js";
import { asError, get, StatusError } from "./client.js";

/** @import { Query, Routes } from "./client.js" */
/** @import { Fleet } from "./fleet.js" */

const renewMs = 3000;
const forgetMs = 10_000;
const patienceMs = 1500;

/** @type {Map<string, {asked: number, open: boolean, awaited: Promise<unknown>, answer?: unknown}>} */
const questions = new Map();

/** Makes the next questions get new answers. */
export const forgetAnswers = () => questions.clear();

/**
 * @template {keyof Routes} Route
 * @param {string} replica not the one that serves the page
 * @param {Route} route
 * @param {Query} [params]
 * @returns {Promise<Routes[Route]>}
 */
export async function askPeer(replica, route, params = {}) {
  const now = performance.now();
  for (const [key, { asked }] of questions) if (now - asked > forgetMs) questions.delete(key);
  const key = `${replica} ${route}${query(params)}`;
  const question = questions.get(key) ?? { asked: -Infinity, open: false, awaited: Promise.resolve() };
  questions.set(key, question);
  if (!question.open && now - question.asked > renewMs) {
    const answered = get(route, params, replica).catch(asError).then((answer) => Object.assign(question, { answer, open: false }));
    Object.assign(question, { asked: now, open: true, awaited: Promise.race([answered, new Promise((done) => setTimeout(done, patienceMs))]) });
  }
  if (!question.answer) await question.awaited;
  if (!question.answer) throw new StatusError(504, `replica ${replica} has not answered yet`);
  if (question.answer instanceof Error) throw question.answer;
  return /** @type {Routes[Route]} */ (question.answer);
}

/**
 * @template {keyof Routes} Route
 * @param {Fleet} fleet
 * @param {string | undefined} replica by default the one that serves the page
 * @param {Route} route
 * @param {Query} [params]
 */
export const ask = (fleet, replica, route, params) =>
  (replica && replica !== fleet.self ? askPeer(replica, route, params) : get(route, params));

/**
 * Asks every replica that answers. It fails only if all of them do.
 * @template {keyof Routes} Route
 * @param {Fleet} fleet
 * @param {Route} route
 * @param {Query} [params]
 */
export async function askAll(fleet, route, params) {
  const results = await Promise.allSettled(fleet.answering.map(async (replica) => ({ replica, answer: await ask(fleet, replica, route, params) })));
  const answers = results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
  const own = results[fleet.answering.indexOf(fleet.self)];
  if (answers.length === 0 && own?.status === "rejected") throw own.reason;
  return answers;
}
