// Who is signed in. The token is in no cookie: a browser would send that to every port on this
// host, and tenants' jobs can be reached on some of them.

const KEY = "podyard.token";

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

  /** Take the token out of a sign-in link. A tab keeps its own; a new one gets the last used. */
  restore() {
    if (location.hash.startsWith("#token=")) {
      const token = location.hash.slice("#token=".length).replace(/[^\w.-]/g, "");
      for (const storage of [sessionStorage, localStorage]) storage.setItem(KEY, token);
      history.replaceState(null, "", "#/fleet");
      this.choose("");
    }
    this.token = sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
    if (this.token) sessionStorage.setItem(KEY, this.token);
  },

  choose(org) {
    sessionStorage.setItem("podyard.org", (this.chosen = org));
  },

  end(why = "") {
    sessionStorage.removeItem(KEY);
    if (localStorage.getItem(KEY) === this.token) localStorage.removeItem(KEY);
    this.token = this.me = null;
    dispatchEvent(new CustomEvent("signedout", { detail: why }));
  },
};
