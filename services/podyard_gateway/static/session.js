// Who is signed in. The token is in no cookie: a browser would send that to every port on this
// host, and tenants' jobs can be reached on some of them.
//
// Tokens lie only in the storage that all tabs share, so none outlives signing out. A tab keeps
// just the end of its own, to tell it from those of tabs that opened other links.

const KEY = "podyard.token";
const MOST_TOKENS = 8;

const stored = () => localStorage.getItem(KEY)?.split(" ") ?? [];

const store = (tokens) =>
  tokens.length ? localStorage.setItem(KEY, tokens.join(" ")) : localStorage.removeItem(KEY);

const endOf = (token) => token.slice(-12);

export const session = {
  token: null,
  me: null,
  /** The orgs that the operator can choose from, and the one chosen, if any. */
  orgs: [],
  chosen: sessionStorage.getItem("podyard.org") ?? "",

  get isOperator() {
    return this.me.org === "";
  },
  get org() {
    return this.me.org || this.chosen;
  },
  get mayChange() {
    return this.me.role !== "viewer";
  },

  mayStop({ user }) {
    return this.me.role === "admin" || (this.mayChange && user === this.me.user);
  },

  /** Take the token out of a sign-in link. A tab keeps its own; a new one gets the last used. */
  restore() {
    if (location.hash.startsWith("#token=")) {
      const token = location.hash.slice("#token=".length).replace(/[^\w.-]/g, "");
      if (token) store([...stored(), token].slice(-MOST_TOKENS));
      sessionStorage.setItem(KEY, endOf(token));
      history.replaceState(null, "", "#/fleet");
      this.choose("");
    }
    const own = sessionStorage.getItem(KEY);
    this.token = stored().findLast((token) => own === null || endOf(token) === own) ?? null;
    if (this.token) sessionStorage.setItem(KEY, endOf(this.token));
  },

  choose(org) {
    sessionStorage.setItem("podyard.org", (this.chosen = org));
  },

  /** Forget every token, and so sign out every tab. */
  signOut() {
    store([]);
    this.end();
  },

  /** Forget this tab's token. */
  end(why = "") {
    sessionStorage.removeItem(KEY);
    if (this.token) store(stored().filter((token) => token !== this.token));
    this.token = this.me = null;
    dispatchEvent(new CustomEvent("signedout", { detail: why }));
  },
};

// A page that the Back button brings out of the browser's cache has heard no `storage` event.
for (const kind of ["storage", "pageshow"]) {
  addEventListener(kind, () => {
    if (session.token && !stored().includes(session.token)) session.end();
  });
}
