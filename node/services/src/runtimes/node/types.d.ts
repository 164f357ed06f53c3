/** What the loader gives to a module's `main`. */
interface Loaded {
  loader: string;
  bundle: string;
  importModule(specifier: string, options?: ImportCallOptions): Promise<unknown>;
}

/** What the client sends to the kernel, as one line of JSON. */
interface CellRequest {
  /** The client's process, whose stdout and stderr the cell writes to. */
  pid: number;
  code: string;
  stdin: string;
}

/** A node of the ESTree syntax tree. */
interface Syntax {
  type: string;
  start: number;
  end: number;
  [field: string]: any;
}
