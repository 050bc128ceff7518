// What is being looked at. It is the URL's fragment, so it can be shared and outlasts a reload:
// `job`; a dataset's `name`, `step` and `generation`; and the offset into each list that has pages.

export const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function linkTo(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value != null))}`;
}

/** What tells a dataset from all others, both here and to the API. */
export const identify = ({ job, name, step, generation }) => ({ job, name, step, generation });

export const keyOf = (dataset) => linkTo(identify(dataset));

/** A link to a dataset of the job on show or, given nothing, to whichever is its current one. */
export function linkToDataset({ name, step, generation } = {}) {
  return linkTo({ ...here(), name, step, generation, ranks: null });
}
