import { provideAll } from "./toolchains.js";

provideAll();
