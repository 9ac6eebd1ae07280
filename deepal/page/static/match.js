// Finding a class by a few typed letters or words.

/** Without accents or case, and with any run of other signs as one space. */
const plain = (text) =>
  text
    .normalize("NFKD")
    .replace(/\p{Diacritic}/gu, "")
    .replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")
    .replace(/[^\p{L}\p{N}]+/gu, " ")
    .trim()
    .toLowerCase();

/** Lower is better, and null is no match. Every typed word must occur, in any order. */
function rank(name, text) {
  const [own, sought] = [plain(name), plain(text)];
  const [words, typed] = [own.split(" "), sought.split(" ")];
  const tests = [
    name === text,
    name.toLowerCase() === text.toLowerCase(),
    sought && own === sought,
    sought && typed.every((part) => words.includes(part)),
    sought && own.startsWith(sought),
    sought && typed.every((part) => words.some((word) => word.startsWith(part))),
    sought && typed.every((part) => words.join("").includes(part)),
    name.toLowerCase().includes(text.toLowerCase()),
  ];
  return tests.some(Boolean) ? tests.findIndex(Boolean) : null;
}

/** The classes that `text` names, best first. Of equals, the shortest name comes first. */
export const matching = (classes, text) =>
  classes
    .map((each) => [each, rank(each.name, text)])
    .filter(([, place]) => place !== null)
    .sort(([a, first], [b, second]) => first - second || a.name.length - b.name.length)
    .map(([each]) => each);

const letterPairs = (text) => {
  const padded = ` ${plain(text)} `;
  return [...padded].slice(1).map((letter, at) => padded[at] + letter);
};

/** The few classes that a mistyped `text` is most like. */
export function resembling(classes, text) {
  const typed = letterPairs(text);
  const likeness = ({ name }) => {
    const own = new Set(letterPairs(name));
    return typed.filter((pair) => own.has(pair)).length / typed.length;
  };
  return classes
    .filter((each) => likeness(each) >= 0.4)
    .sort((a, b) => likeness(b) - likeness(a))
    .slice(0, 3);
}
